"""The steps that read alike in every array library, given run-time helpers for it."""

from itertools import groupby

from ...core import Term, letters
from ...program import steps
from ...program.steps import Step
from .expressions import Axes
from .printer import Printer
from .splitting import Pick, Split
from .tables import assignment, literal, merge_steps

_RUNS_WITHIN_THE_CALL = 3


class ArrayPrinter(Printer):
    channels_last = True
    module: str  # the import that has einsum
    runtime: str  # its folder in templates/runtime
    axes_type = Axes

    def sets_type(self) -> str:
        kind = self.helper("entities._IndexSet")
        one = self.signature.is_plain or len(self.signature.sets) == 1
        return kind if one else f"dict[str, {kind}]"

    def annotation(self, step: Step) -> str:
        if isinstance(step, Split):
            return f"dict[str, {self.tensor_type()}]"
        return super().annotation(step)

    def axes(self, step: Step) -> Axes:
        return self.axes_type(len(step.type.sets), self.channels_last)

    def size(self, name: str) -> str:
        return f"{self.index_set(name)}.size"

    def call(self, helper: str, step: Step, *arguments: object) -> str:
        """A helper from the run-time folder, on the step's first input."""
        words = ", ".join([self.value(step.inputs[0]), *map(str, arguments)])
        return f"{self.helper(helper)}({words})"

    def helper(self, path: str) -> str:
        return self.use(f"{self.runtime}.{path}")

    def indices(self, step: Step) -> str:
        """Each axis's index, in a shape that broadcasts against the step's value."""
        raise NotImplementedError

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
            repeat = self.helper("cells._repeat")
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

    def emit_symmetrise(self, step: steps.Symmetrise) -> str:
        code, sets = self.value(step.inputs[0]), step.type.sets
        for name in dict.fromkeys(name for name in sets if sets.count(name) > 1):
            dims = self.axes(step).dims(i for i, own in enumerate(sets) if own == name)
            code = f"{self.helper('cells._symmetrise')}({code}, [{dims}])"
        return code

    # Parameters.

    def statement(self, step: Step) -> list[str]:
        if isinstance(step, Split) and len(step.runs) > _RUNS_WITHIN_THE_CALL:
            runs = assignment("runs = ", dict(step.runs), self.width - 4).splitlines()
            split = self.call("parameters._split", step, "runs")
            return [*runs, f"{step.name} = {split}"]
        return super().statement(step)

    def emit_split(self, step: Split) -> str:
        return self.call("parameters._split", step, literal(dict(step.runs)))

    def emit_pick(self, step: Pick) -> str:
        return f'{step.inputs[0].name}["{step.key}"]'

    def emit_biases(self, step: steps.Biases) -> str:
        sets = repeated(step.target.sets)
        patterns = literal([letters(labels) for labels in step.patterns])
        if step.patterns[2:] and step.patterns == step.target.biases():
            patterns = f"{self.use('common.patterns._patterns')}({sets})"
        arguments = [patterns, sets, self.indices(step), *["True"] * step.distinct]
        return self.call("biases._on_cells", step, *arguments)

    # The orbit basis.

    def emit_powers(self, step: steps.Powers) -> str:
        items = (
            f'"{s}": ({self.index_set(s)}, {degree})' for s, degree in step.degrees
        )
        return f"{self.helper('orbit._Powers')}({{{', '.join(items)}}})"

    def emit_widen(self, step: steps.Widen) -> str:
        return "{1}.widen({0})".format(*map(self.value, step.inputs))

    def emit_fold(self, step: steps.Fold) -> str:
        return "{1}.fold({0})".format(*map(self.value, step.inputs))

    def emit_expand(self, step: steps.Expand) -> str:
        name = f"_{step.key}_basis"
        ops, free = (
            [Term(step.pair, op).name for op in own] for own in (step.ops, step.free)
        )
        start = f"{name} = {self.helper('orbit._BasisChange')}"
        table = assignment(start, (ops, free, merge_steps(step)), self.width)
        self.library.define(name, table)
        return f"{name}({', '.join(map(self.value, step.inputs))})"


class OpPrinter(ArrayPrinter):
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
        x = self.value(step.inputs[0])
        return f'{self.use(self.module)}.einsum("{equation}", {x})'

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
