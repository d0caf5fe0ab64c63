"""Steps as PyTorch for use outside autograd, where results are written in place."""

from collections import Counter

from ....program import steps
from ....program.overwriting import Clear, Copy
from ....program.pairings import Paired, PairedAdjoint, PairedGram
from ....program.program import Program
from ....program.steps import Step
from ..dense import Dense


class InPlace(Dense):
    """Prints `program`, whose weights and their gradients are dicts of matrices."""

    program: Program
    keys: dict[tuple[str, int], str]  # of each weight's run, by where it starts
    notes, reads_channels = True, False

    def sets_type(self) -> str:
        kind = self.use("tuned.passes._LinearSet")
        return super().sets_type().replace("_IndexSet", kind)

    def tuned(self, helper: str, *arguments: object) -> str:
        words = (self.value(a) if isinstance(a, Step) else str(a) for a in arguments)
        return f"{self.use(f'tuned.{helper}')}({', '.join(words)})"

    def statement(self, step: Step) -> list[str]:
        last = step.inputs[-1]
        if step.type.rows and step.type.count is not None:
            return self._weight_gradient(step, last if step.inputs[1:] else step)
        if isinstance(step, steps.Slice):
            return self._parts(step)
        if (
            isinstance(step, steps.Add)
            and step.in_place
            and isinstance(last, steps.Embed)
        ):
            dims = self.axes(last).dims(last.axes)
            diagonal = self.call("cells._diagonal", step, dims)
            return [f"{diagonal}.add_({self.value(last.inputs[0])})"]
        lines = super().statement(step)
        return (
            lines if self.notes else [line.partition("  # ")[0] for line in lines[-1:]]
        )

    def _weight_gradient(self, total: Step, place: Step) -> list[str]:
        assert isinstance(place, steps.Place)
        (value,), out = place.inputs, "d" + self._run(total.name[1:], place.start)
        if isinstance(value, PairedGram):
            return []  # its PairedAdjoint fills it in
        if isinstance(value, steps.Gram):
            return [self.tuned("passes._gram", *value.inputs, f"out={out}")]
        return [f"{out}.copy_({self.value(value)})"]

    def _parts(self, step: steps.Slice) -> list[str]:
        """The first slice of a value brings all the others."""
        (whole,) = step.inputs
        users = [s for s in self.program.users[whole] if isinstance(s, steps.Slice)]
        if step is not min(users, key=self.program.statements.index):
            return []
        users.sort(key=lambda part: part.start)
        widths = [part.type.rows or part.type.channels for part in users]
        cut = f"chunk({len(users)}"
        if len(set(widths)) > 1:
            cut = f"split([{', '.join(map(self._width, widths))}]"
        dim = "" if whole.type.rows else ", dim=-1"
        return [f"{', '.join(part.name for part in users)} = {whole.name}.{cut}{dim})"]

    def _width(self, names: tuple[str, ...]) -> str:
        self.reads_channels = True
        counts = Counter(name.removeprefix("in_") for name in names).items()
        return " + ".join(f"{k} * " * (k > 1) + f'c["{name}"]' for name, k in counts)

    def _run(self, weight: str, start: int) -> str:
        return f'w{weight.removeprefix("weight")}["{self.keys[weight, start]}"]'

    def emit_rows(self, step: steps.Rows) -> str:
        if step.type.rows:
            return self._run(step.inputs[0].name, step.start)
        return super().emit_rows(step)

    def emit_place(self, step: steps.Place) -> str:
        value, shape = self.operand(step.inputs[0]), f"({step.stop}, -1)"
        return value + (
            f".unflatten(-1, {shape})" if step.type.batched else f".view{shape}"
        )

    def emit_total(self, step: steps.Total) -> str:
        return self.tuned("passes._total", *step.inputs, len(step.type.sets))

    def emit_gram(self, step: steps.Gram) -> str:
        return self.tuned("passes._gram", *step.inputs)

    def emit_scale(self, step: steps.Scale) -> str:
        code = self.value(step.inputs[0])
        for name in step.sets:
            code = f"{self.index_set(name)}.scaled({code})"
        return code

    def emit_copy(self, step: Copy) -> str:
        layout = f"memory_format={self.use('torch')}.contiguous_format"
        return f"{self.operand(step.inputs[0])}.clone({layout})"

    def emit_mask(self, step: steps.Mask) -> str:
        if not step.type.sets:
            return self.value(step.inputs[0])
        sets = f"[{', '.join(map(self.index_set, step.type.sets))}]"
        options = ["in_place=True"] * isinstance(step, Clear)
        return self.tuned("passes._zero_padding", *step.inputs, sets, *options)

    emit_clear = emit_mask

    def emit_paired(self, step: Paired) -> str:
        return self.tuned(
            "paired._mix_paired", *step.inputs, len(step.type.sets), self.irreps(step)
        )

    def emit_pairedadjoint(self, step: PairedAdjoint) -> str:
        x, rows, dy = step.inputs
        arguments = (
            x,
            rows,
            len(x.type.sets),
            self.irreps(x),
            dy,
            f"d{self.value(rows)}",
            "need_dx",
        )
        return self.tuned("paired._unmix_paired", *arguments)

    def irreps(self, step: Step) -> str:
        name = "_swap_irreps" if len(step.type.sets) == 2 else "_young_irreps"
        return self.use(f"tuned.irreps.{name}")
