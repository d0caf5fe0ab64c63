"""What every format shares: the rows, their groups, the caption and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from ...core import Op, Role, describe
from ...core.ops import variable_list
from ...spec.selection import Selection
from .spec import Column

Line = TypeVar("Line")


@dataclass(frozen=True)
class Row:
    """The op that `weight[number - 1]` mixes. `distinct` marks the orbit basis."""

    number: int
    op: Op
    distinct: bool

    def text(self, column: Column) -> str:
        """One cell, as plain ASCII."""
        match column:
            case "number":
                return str(self.number)
            case "name":
                return self.op.name
            case "partition":
                return self.op.partition_text
            case "pattern":
                return self.op.pattern_text
            case "update":
                return self.op.update_text(self.distinct)
            case "description":
                return describe(self.op, self.distinct).capitalize() + "."
        return variable_list(self.op.variables(Role(column))) or "none"


def table_rows(selection: Selection) -> list[Row]:
    distinct = selection.basis == "orbit"
    return [Row(number, op, distinct) for number, op in enumerate(selection.ops, 1)]


def by_kappa(
    rows: Sequence[Row], lines: Sequence[Line]
) -> list[tuple[int, str, list[Line]]]:
    """The rows' printed `lines` in groups, each with its kappa and its title."""
    groups = []
    for kappa, run in groupby(rows, lambda row: row.op.kappa):
        members = [lines[row.number - 1] for row in run]
        groups.append((kappa, _group_title(kappa, len(members)), members))
    return groups


def heading(column: Column) -> str:
    return "#" if column == "number" else column.capitalize()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _group_title(kappa: int, size: int) -> str:
    """What follows "kappa = 2" above a group of rows."""
    number = ["no", "one", "two", "three", "four", "five", "six", "seven", "eight"]
    variables = f"{number[kappa]} transfer variable{'s' * (kappa != 1)}"
    return f"{variables} ({counted(size, 'operation')})"


def default_caption(selection: Selection) -> str:
    count = sum(selection.counts)
    if selection.is_complete:
        ops = "The only operation" if count == 1 else f"The {count:,} operations"
    else:
        ops = counted(count, "selected operation")
    variants = ["in the orbit basis"] if selection.basis == "orbit" else []
    if selection.symmetric:
        sides = selection.symmetric.replace("both", "input and output")
        variants.append(f"with a symmetric {sides}")
    layer = (
        f"a permutation-equivariant layer from order {selection.k1} "
        f"to order {selection.k2}"
    )
    return ", ".join([f"{ops} of {layer}", *variants]) + "."


def notes(selection: Selection) -> str:
    """How to read the rows, in words that need no markup."""
    k1, k2 = selection.k1, selection.k2
    sentences = [f"The output has {_axes(1, k2)}; the input has {_axes(k2 + 1, k1)}."]
    if selection.basis == "orbit":
        sentences.append("A term counts only if its variables are all distinct.")
    else:
        sentences.append("Each variable ranges over all entities.")
    if selection.symmetric in ("input", "both"):
        sentences.append(
            "Each row also stands for the operations that differ from it only in the "
            "order of the input axes."
        )
    if selection.symmetric_output:
        sentences.append("The layer averages its output over all axis orders.")
    return " ".join(sentences)


def _axes(first: int, count: int) -> str:
    if count < 2:
        return f"axis {first}" if count else "no axes"
    return f"axes {first} {'and' if count == 2 else 'to'} {first + count - 1}"
