"""Each kind of step as PyTorch on dense tensors."""

from itertools import groupby

from ...core import Term, letters
from ...program import steps
from ...program.steps import Step
from ..python.expressions import Axes
from ..python.printer import Printer
from ..python.tables import assignment, literal, merge_steps
from .splitting import Cast, Pick, Split

_RUNS_WITHIN_THE_CALL = 3


class Dense(Printer):
    channels_last = True

    def tensor_type(self) -> str:
        return self.use("torch.Tensor")

    def sets_type(self) -> str:
        kind = self.use("pytorch.entities._IndexSet")
        one = self.signature.is_plain or len(self.signature.sets) == 1
        return kind if one else f"dict[str, {kind}]"

    def annotation(self, step: Step) -> str:
        return (
            "dict[str, Tensor]" if isinstance(step, Split) else super().annotation(step)
        )

    def axes(self, step: Step) -> Axes:
        return Axes(len(step.type.sets), self.channels_last)

    def size(self, name: str) -> str:
        return f"{self.index_set(name)}.size"

    def call(self, helper: str, step: Step, *arguments: object) -> str:
        """A helper from templates/runtime/pytorch, on the step's first input."""
        words = ", ".join([self.value(step.inputs[0]), *map(str, arguments)])
        return f"{self.use(f'pytorch.{helper}')}({words})"

    # Cells.

    def emit_diagonal(self, step: steps.Diagonal) -> str:
        return self.call(
            "cells._diagonal", step, self.axes(step.inputs[0]).dims(step.axes)
        )

    def emit_embed(self, step: steps.Embed) -> str:
        return self.call("cells._to_diagonal", step, self.axes(step).dims(step.axes))

    def emit_reduce(self, step: steps.Reduce) -> str:
        (x,) = step.inputs
        if not step.pooled:
            dims = self.axes(x).dims(step.axes)
            return f"{self.operand(x)}.sum({f'({dims})' if step.axes[1:] else dims})"
        code = self.value(x)
        # From the left, which leaves the later dims unchanged.
        for axis, name in zip(step.axes, step.sets, strict=True):
            code = f"{self.index_set(name)}.pool({code}, {self.axes(x).dim(axis)})"
        return code

    def emit_repeat(self, step: steps.Repeat) -> str:
        code = self.value(step.inputs[0])
        from_the_right = zip(step.sets[::-1], step.axes[::-1], strict=True)
        for name, run in groupby(from_the_right, key=lambda pair: pair[0]):
            dims = self.axes(step).dims(sorted(axis for _, axis in run))
            repeat = self.use("pytorch.cells._repeat")
            code = f"{repeat}({code}, [{dims}], {self.size(name)})"
        return code

    def spread(self, step: Step) -> str:
        if not isinstance(step, steps.Repeat) or step.name:
            return super().spread(step)
        small = self.operand(step.inputs[0])
        if not step.type.batched and not step.inputs[0].type.sets:
            return small
        return self.axes(step).unsqueezed(small, step.axes)

    def emit_permute(self, step: steps.Permute) -> str:
        return self.axes(step).permuted(self.operand(step.inputs[0]), step.order)

    def emit_mask(self, step: steps.Mask) -> str:
        if not step.type.sets:
            return self.value(step.inputs[0])
        sets = ", ".join(map(self.index_set, step.type.sets))
        return self.call("entities._fill_padding", step, f"[{sets}]")

    def emit_concat(self, step: steps.Concat) -> str:
        dim = "" if step.type.rows else ", dim=-1"
        return (
            f"{self.use('torch')}.cat([{', '.join(map(self.value, step.inputs))}]{dim})"
        )

    def emit_movechannels(self, step: steps.MoveChannels) -> str:
        x, first = self.operand(step.inputs[0]), -1 - len(step.type.sets)
        if step.to_first:
            return f"{x}.movedim(-1, {first}).contiguous()"
        return f"{x}.movedim({first}, -1)"

    def emit_symmetrise(self, step: steps.Symmetrise) -> str:
        code, sets = self.value(step.inputs[0]), step.type.sets
        for name in dict.fromkeys(name for name in sets if sets.count(name) > 1):
            dims = self.axes(step).dims(i for i, own in enumerate(sets) if own == name)
            code = f"{self.use('pytorch.cells._symmetrise')}({code}, [{dims}])"
        return code

    # Parameters.

    def statement(self, step: Step) -> list[str]:
        if isinstance(step, steps.Parameter) and step.optional and step.name == "bias":
            zeros = f"{self._first_input()}.new_zeros({self._bias_shape(step)})"
            return [f"if (bias := self.{step.key}) is None:", f"    bias = {zeros}"]
        if isinstance(step, Split) and len(step.runs) > _RUNS_WITHIN_THE_CALL:
            runs = assignment("runs = ", dict(step.runs), self.width - 4).splitlines()
            return [
                *runs,
                f"{step.name} = {self.call('parameters._split', step, 'runs')}",
            ]
        return super().statement(step)

    def emit_parameter(self, step: steps.Parameter) -> str:
        if not step.optional:
            return f"self.{step.key}"
        arguments = f"self.{step.key}, {self._bias_shape(step)}, {self._first_input()}"
        return f"{self.use('pytorch.parameters._or_zeros')}({arguments})"

    def _bias_shape(self, step: Step) -> str:
        return f"{step.type.count}, self.{channel_count(step.type.channels[0])}"

    def _first_input(self) -> str:
        name = self.signature.inputs[0].name
        return f'x["{name}"]' if name else "x"

    def emit_factors(self, step: steps.Factors) -> str:
        in_scale = step.inputs[0]
        assert isinstance(in_scale, steps.Parameter)
        return f"self.weight{in_scale.key.removeprefix('in_scale')}"

    def emit_split(self, step: Split) -> str:
        return self.call("parameters._split", step, literal(dict(step.runs)))

    def emit_pick(self, step: Pick) -> str:
        return f'{step.inputs[0].name}["{step.key}"]'

    def emit_cast(self, step: Cast) -> str:
        bias, like = map(self.operand, step.inputs)
        return f"{bias}.to({like}.dtype)" + ".unbind()" * (step.type.count is not None)

    def emit_rows(self, step: steps.Rows) -> str:
        (source,) = step.inputs
        name = self.operand(source)
        if step.type.rows[1:]:
            whole = step.stop - step.start == source.type.count
            return f"{name}{f'[{step.start}:{step.stop}]' * (not whole)}.flatten(0, 1)"
        if source.type.batched:
            return f"{name}[..., {step.start}:{step.stop}, :].flatten(-2)"
        return f"{name}[{step.start}]"

    def emit_growth(self, step: steps.Growth) -> str:
        x = step.inputs[1]
        batch = f"{self.value(x)}.shape[:{-1 - len(x.type.sets)}]"
        n = self.index_set("n")
        return self.call("entities._growth", step, n, "self.typical_n", batch)

    def emit_biases(self, step: steps.Biases) -> str:
        sets = repeated(step.target.sets)
        patterns = literal([letters(labels) for labels in step.patterns])
        if step.patterns[2:] and step.patterns == step.target.biases():
            patterns = f"{self.use('pytorch.biases._patterns')}({sets})"
        arguments = [patterns, sets, self.indices(step), *["True"] * step.distinct]
        return self.call("biases._on_cells", step, *arguments)

    def indices(self, step: Step) -> str:
        """Each axis's index, in a shape that broadcasts against the step's value."""
        sizes = ", ".join(map(self.size, step.type.sets))
        device = f"{self._first_input()}.device"
        return f"{self.use('pytorch.biases._indices')}([{sizes}], {device})"

    # The orbit basis.

    def emit_powers(self, step: steps.Powers) -> str:
        items = (
            f'"{s}": ({self.index_set(s)}, {degree})' for s, degree in step.degrees
        )
        return f"{self.use('pytorch.orbit._Powers')}({{{', '.join(items)}}})"

    def emit_widen(self, step: steps.Widen) -> str:
        return "{1}.widen({0})".format(*map(self.value, step.inputs))

    def emit_fold(self, step: steps.Fold) -> str:
        return "{1}.fold({0})".format(*map(self.value, step.inputs))

    def emit_expand(self, step: steps.Expand) -> str:
        name = f"_{step.key}_basis"
        ops, free = (
            [Term(step.pair, op).name for op in own] for own in (step.ops, step.free)
        )
        start = f"{name} = {self.use('pytorch.orbit._BasisChange')}"
        table = assignment(start, (ops, free, merge_steps(step)), self.width)
        self.library.define(name, table)
        return f"{name}({', '.join(map(self.value, step.inputs))})"


class OneOp(Dense):
    """The steps of an op's function, which has plain sums and the file's layout."""

    x = "x"

    def value(self, step: Step) -> str:
        return self.x if isinstance(step, steps.Input) else super().value(step)

    def size(self, name: str) -> str:
        self.reads_sets = True
        return self.sets_name if self.signature.is_plain else f'sizes["{name}"]'

    def emit_diagonal(self, step: steps.Diagonal) -> str:
        channel = "z" if self.channels_last else ""
        sides = letters(step.labels), letters(range(len(step.type.sets)))
        equation = "->".join(f"...{side}{channel}" for side in sides)
        return f'torch.einsum("{equation}", {self.value(step.inputs[0])})'

    def emit_reduce(self, step: steps.Reduce) -> str:
        dims = self.axes(step.inputs[0]).dims(step.axes)
        return self.call("cells._aggregate", step, f"[{dims}]", "reduce")


def channel_count(width: str) -> str:
    """The layer's attribute for a width of the program: in_channels["edge"]."""
    side, _, name = width.partition("_")
    return f'{side}_channels["{name}"]' if name else f"{side}_channels"


def repeated(sets: tuple[str, ...]) -> str:
    """["n"] * 3, or the list in full."""
    alike = len(sets) > 2 and len(set(sets)) == 1
    return f"{literal([sets[0]])} * {len(sets)}" if alike else literal(list(sets))
