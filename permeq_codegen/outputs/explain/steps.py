"""The program in words, under the names that the generated file gives its values."""

from collections.abc import Iterable

from ...backends.python.source import wrap
from ...core.describe import listed
from ...program import steps
from ...program.program import Program
from ...program.steps import Stage, Step
from ..table.plain import WIDTH


def stage_lines(program: Program, *stages: Stage) -> list[str]:
    """Each statement, after the index sets of its result's axes."""
    own = [step for step in program.statements if step.stage in stages]
    rows = [row for row in map(_row, own) if row[2] != f" = {row[1]}"]
    widths = [max((len(row[i]) for row in rows), default=0) for i in (0, 1)]
    lines = []
    for shape, name, text in rows:
        start = f"{shape:{widths[0]}}  {name:{widths[1]}} {text[:3]}"
        lines += wrap(text[3:], WIDTH - 2, start, " " * len(start))
    return lines


def _row(step: Step) -> tuple[str, str, str]:
    shape = f"[{', '.join(step.type.sets)}]" * step.type.batched
    if isinstance(step, steps.Add) and step.inputs[0].name == step.name:
        return shape, step.name, f"+= {_value(step.inputs[1])}"
    return shape, step.name, f" = {_words(step)}"


def _value(step: Step) -> str:
    return step.name or _words(step)


def _words(step: Step) -> str:
    values = list(map(_value, step.inputs))
    x = values[0] if values else ""
    match step:
        case steps.Parameter():
            return f"the parameter {step.key}"
        case steps.Mask():
            return f"{x} with 0 in its padding" if step.type.sets else x
        case steps.Diagonal():
            return f"diagonal of {x} in {_axes(step.axes)}"
        case steps.Reduce():
            return f"sum of {x} over {_axes(step.axes)}"
        case steps.Repeat():
            return f"{x} repeated along {_axes(step.axes)}"
        case steps.Embed():
            return f"{x} on the diagonal in {_axes(step.axes)}"
        case steps.Permute():
            order = ",".join(str(axis + 1) for axis in step.order)
            return (
                f"({x}) in the order {order}"
                if " " in x
                else f"{x} in the order {order}"
            )
        case steps.Concat():
            return f"[{'; '.join(values)}]"
        case steps.Rows():
            return f"{x}[{step.start}{f':{step.stop}' * (step.stop > step.start + 1)}]"
        case steps.Matmul():
            return " @ ".join(values)
        case steps.Add():
            return " + ".join(values)
        case steps.Biases():
            return f"each row of {x} on the cells of its pattern"
        case steps.Powers():
            degrees = (f"1/{name} up to {degree}" for name, degree in step.degrees)
            return f"the powers of {listed(degrees)} in a masked mean"
        case steps.Widen():
            return x
        case steps.Expand():
            return f"{x} in the diagram basis, with {step.type.count} rows"
        case steps.Fold():
            return f"{x} with the parts for its {values[1]} combined"
        case steps.Symmetrise():
            return f"mean of {x} over the orders of its axes"
    raise NotImplementedError(type(step).__name__)


def _axes(axes: Iterable[int]) -> str:
    numbers = [str(axis + 1) for axis in axes]
    return f"{'axes' if numbers[1:] else 'axis'} {listed(numbers)}"
