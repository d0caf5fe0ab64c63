"""The program in words, under the names that the generated file gives its values."""

from collections.abc import Sequence

from ...backends.python.source import wrap
from ...backends.updates import UpdatePrinter, equation
from ...core.describe import listed
from ...core.signature import Sets
from ...program import steps
from ...program.moves import Move
from ...program.program import Program
from ...program.steps import Factor, Stage, Step, Sum, Update
from ..table.plain import WIDTH


def stage_lines(program: Program, *stages: Stage) -> list[str]:
    """Each statement, after the index sets of its result's axes."""
    chosen = [step for step in program.statements if step.stage in stages]
    rows = [row for row in map(_Words().row, chosen) if row[2] != f" = {row[1]}"]
    widths = [max((len(row[i]) for row in rows), default=0) for i in (0, 1)]
    lines = []
    for shape, name, text in rows:
        start = f"{shape:{widths[0]}}  {name:{widths[1]}} {text[:3]}"
        lines += wrap(text[3:], WIDTH - 2, start, " " * len(start))
    return lines


class _Words(UpdatePrinter):
    def row(self, step: Step) -> tuple[str, str, str]:
        shape, name = f"[{', '.join(step.type.sets)}]" * step.type.batched, step.name
        if isinstance(step, Sum) and step.into and step.into.name == name:
            return shape, str(name), f"+= {self.update(step, step.updates[0])}"
        return shape, str(name), f" = {self.expression(step)}"

    def diagonal(self, code: str, move: Move, sets: Sequence[str]) -> str:
        return f"diagonal of {code} in {_axes(move)}"

    def pool(self, code: str, move: Move, sets: Sequence[str]) -> str:
        return f"sum of {code} over {_axes(move)}"

    def permute(self, code: str, move: Move, sets: Sequence[str]) -> str:
        order = ",".join(str(axis + 1) for axis in move.axes)
        return f"{f'({code})' if ' ' in code else code} in the order {order}"

    def repeat(self, code: str, move: Move, sets: Sequence[str]) -> str:
        return f"{code} repeated along {_axes(move)}"

    broadcast = broadcast_row = repeat

    def embed(self, code: str, move: Move, sets: Sequence[str]) -> str:
        return f"{code} on the diagonal in {_axes(move)}"

    def contracted(self, step: Step, update: Update) -> str:
        return f"{equation(update)} of {listed(map(self.factor, update.factors))}"

    def masked(self, code: str, sets: Sets) -> str:
        return f"{code} with 0 in its padding" if sets else code

    def joined(self, parts: Sequence[str], by_rows: bool) -> str:
        return f"[{'; '.join(parts)}]"

    def part(self, factor: Factor) -> str:
        assert factor.at.part
        start, stop, *_ = factor.at.part
        return f"{factor.value.name}[{start}{f':{stop}' * (stop > start + 1)}]"

    def emit_parameter(self, step: steps.Parameter) -> str:
        return f"the parameter {step.key}"

    def emit_biases(self, step: steps.Biases) -> str:
        return f"each row of {self.value(step.inputs[0])} on the cells of its pattern"

    def emit_powers(self, step: steps.Powers) -> str:
        degrees = (f"1/{name} up to {degree}" for name, degree in step.degrees)
        return f"the powers of {listed(degrees)} in a masked mean"

    def emit_widen(self, step: steps.Widen) -> str:
        return self.value(step.inputs[0])

    def emit_expand(self, step: steps.Expand) -> str:
        weight = self.value(step.inputs[0])
        return f"{weight} in the diagram basis, with {step.type.rows} rows"

    def emit_fold(self, step: steps.Fold) -> str:
        y, powers = map(self.value, step.inputs)
        return f"{y} with the parts for its {powers} combined"


def _axes(move: Move) -> str:
    numbers = [str(axis + 1) for axis in move.axes]
    return f"{'axes' if numbers[1:] else 'axis'} {listed(numbers)}"
