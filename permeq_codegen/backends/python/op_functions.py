"""What every op's function has: its annotation, and a line for each step."""

from ...core import Role, Term, describe
from ...core.ops import variable_list
from ...program.moves import moves
from .expressions import commented
from .printer import Printer
from .source import wrap

_RESULTS = {
    "diagonal": "diagonal",
    "sum": "summed",
    "permute": "permuted",
    "repeat": "repeated",
    "embed": "placed",
}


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


def op_body(term: Term, printer: Printer, x: str) -> list[str]:
    """The diagram op a move at a time, with the variables on each result's axes."""
    route = list(moves(term.op.input_variables, term.op.output_variables))
    lines = []
    for move in route:
        code = getattr(printer, move.kind)(x, move, move.sets(term.variable_sets))
        x = _RESULTS[move.kind]
        code = f"return {code}" if move is route[-1] else f"{x} = {code}"
        lines += commented(code, f"[{variable_list(move.after)}]", printer.width)
    return lines or [f"return {x}"]
