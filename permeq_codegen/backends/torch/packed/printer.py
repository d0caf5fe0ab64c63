"""The steps on [cells, channels] tensors as PyTorch. The rest are as when dense."""

from collections.abc import Sequence

from ....program import spaces, steps
from ....program.steps import Step
from ...python.tables import literal
from ..dense import Dense
from .packing import map_key


class Packed(Dense):
    def sets_type(self) -> str:
        return self.use("packing.cells._Cells")

    @property
    def cells(self) -> str:
        self.reads_sets = True
        return self.sets_name

    def key(self, step: spaces.Along) -> str:
        return literal(map_key(step.map, self.signature))

    def emit_gather(self, step: spaces.Along) -> str:
        method, x = type(step).__name__.lower(), self.value(step.inputs[0])
        return f"{self.cells}.{method}({x}, {self.key(step)})"

    emit_scatter = emit_pool = emit_gather

    def keys(self, step: spaces.Together) -> list[str]:
        return [literal(map_key(each, self.signature)) for each in step.maps]

    def by_key(self, step: spaces.Together, values: Sequence[Step]) -> str:
        items = map("{}: {}".format, self.keys(step), map(self.value, values))
        return f"{{{', '.join(items)}}}"

    def emit_collect(self, step: spaces.Collect) -> str:
        x, keys = self.value(step.inputs[0]), ", ".join(self.keys(step))
        return f"{self.cells}.collect({x}, {keys})"

    def emit_part(self, step: spaces.Part) -> str:
        return f"{self.value(step.inputs[0])}[{step.index}]"

    def emit_spread(self, step: spaces.Spread) -> str:
        return f"{self.cells}.spread({self.by_key(step, step.inputs)})"

    def emit_addproducts(self, step: spaces.AddProducts) -> str:
        y, x = map(self.value, step.inputs[:2])
        weights = self.by_key(step, step.inputs[2:])
        return f"{self.cells}.add_products({y}, {x}, {weights})"

    def emit_mask(self, step: steps.Mask) -> str:
        return self.value(step.inputs[0])

    def emit_mean(self, step: spaces.Mean) -> str:
        return f"({' + '.join(map(self.value, step.inputs))}) / {len(step.inputs)}"

    def emit_foreachsample(self, step: spaces.ForEachSample) -> str:
        helper = self.use("packing.cells._for_each_sample")
        return f"{helper}({self.value(step.inputs[0])}, {self.cells})"

    def emit_growth(self, step: steps.Growth) -> str:
        helper = self.use("packing.cells._sample_growth")
        return f"{helper}({self.value(step.inputs[0])}, {self.cells}, self.typical_n)"

    emit_biasesalong = Dense.emit_biases

    def indices(self, step: Step) -> str:
        assert isinstance(step, spaces.Along)
        helper = self.use("packing.cells._columns")
        return f"{helper}({self.cells}.map({self.key(step)}).source)"

    def emit_powers(self, step: steps.Powers) -> str:
        stem = step.name.partition("_")[2]
        (y,) = (y for y in self.signature.outputs if not y.name or y.stem == stem)
        helper, items = self.use("packing.cells._index_set"), []
        for name, degree in step.degrees:
            arguments = ", ".join([self.cells, *map(literal, (name, *y.sets))])
            items.append(f'"{name}": ({helper}({arguments}), {degree})')
        return f"{self.use('pytorch.orbit._Powers')}({{{', '.join(items)}}})"
