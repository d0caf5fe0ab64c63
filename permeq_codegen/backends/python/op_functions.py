"""What every op's function has: its annotation, and a line for each step."""

from ...core import Role, Term, describe
from ...core.ops import variable_list
from ...program.definition import op_program
from .expressions import commented
from .printer import Printer
from .source import wrap


def annotation(term: Term, distinct: bool, width: int) -> list[str]:
    """The lines that say what an op does, with the summary first."""
    op = term.op
    notes = {
        "Partition": op.partition_text,
        "Pattern": op.pattern_text,
        "Update": op.update_text(distinct, term.pair.sets),
    }
    name_sets = term.pair.is_named or len(term.pair.orders) > 1
    for role in Role:
        variables = (
            f"i{v} in {term.variable_sets[v]}" if name_sets else f"i{v}"
            for v in op.variables(role)
        )
        notes[role.capitalize()] = ", ".join(variables) or "none"
    lines = [f"{term.name}: {describe(op, distinct, term.pair.sets)}.", ""]
    for label, text in notes.items():
        line = f"{label:<12}{text}"
        lines += (
            [line] if len(line) <= width else wrap(text, width, line[:12], " " * 12)
        )
    return lines


def docstring(term: Term, distinct: bool, width: int) -> list[str]:
    summary, *rest = annotation(term, distinct, width - 4)
    return [*wrap(f'"""{summary}', width - 4), *rest, '"""']


def op_body(term: Term, printer: Printer) -> list[str]:
    """The diagram op, with the variables on the axes of each step's result."""
    program, axes = op_program(term)
    lines = []
    for step, variables in zip(program.statements, axes, strict=True):
        start = "return" if step in program.results else f"{step.name} ="
        code = f"{start} {printer.expression(step)}"
        lines += commented(code, f"[{variable_list(variables)}]", printer.width)
    return lines or [f"return {printer.value(program.inputs[0])}"]
