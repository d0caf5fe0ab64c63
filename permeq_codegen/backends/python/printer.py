"""Steps as Python. A back end adds one `emit_` method for each kind of step."""

from collections.abc import Iterator, Sequence

from ...program.program import parts
from ...program.steps import Add, Matmul, Multiply, Rows, Step
from .expressions import commented

_BINDING = {Add: 0, Matmul: 1, Multiply: 1}


class Printer:
    def __init__(self, width: int) -> None:
        self.width = width

    def expression(self, step: Step) -> str:
        text: str = getattr(self, f"emit_{type(step).__name__.lower()}")(step)
        return text

    def value(self, step: Step) -> str:
        return step.name or self.expression(step)

    def operand(self, step: Step, binding: int = 2) -> str:
        """A value in brackets, unless it binds this tightly. A method call is 2."""
        loose = not step.name and _BINDING.get(type(step), 2) < binding
        return f"({self.value(step)})" if loose else self.value(step)

    def emit_add(self, step: Add) -> str:
        return f"{self.value(step.inputs[0])} + {self.spread(step.inputs[1])}"

    def spread(self, step: Step) -> str:
        """A second operand, which may have axes of size 1 in place of repeats."""
        return self.operand(step, 1)

    def statement(self, step: Step) -> list[str]:
        code = f"{step.name} = {self.expression(step)}"
        if isinstance(step, Add) and step.in_place:
            code = f"{step.name} += {self.spread(step.inputs[1])}"
        return commented(code, note(step), self.width) if note(step) else [code]

    def statements(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            yield from self.statement(step)


def note(step: Step) -> str:
    """Which ops a statement serves."""
    runs = [part for part in parts(step) if isinstance(part, Rows) and part.type.rows]
    if runs:
        return "; ".join(map(_rows_note, runs))
    if step.stage != "reduce" or not step.name.startswith("x_") or "kappa" in step.name:
        return ""
    if not step.serves:
        return "on the way to smaller ones"
    if len(step.serves) > 3:
        return f"for {step.serves[-1]} and {len(step.serves) - 1} more"
    return "for " + ", ".join(map(str, step.serves))


def _rows_note(rows: Rows) -> str:
    where = rows.start if len(rows.serves) == 1 else f"{rows.start}:{rows.stop}"
    parameter = rows.serves[0].pair.parameter()
    return f"{parameter}[{where}]: " + ", ".join(map(str, rows.serves))
