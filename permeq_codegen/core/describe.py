"""Each op in plain words: what it reads, how it turns it and where it writes."""

from collections.abc import Iterable, Sequence

from .ops import Op
from .partitions import blocks
from .patterns import Pattern

_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"

_Axes = Sequence[int]


def describe(op: Op, distinct: bool = False, sets: Sequence[str] = ()) -> str:
    """A lower-case phrase with no full stop. No two ops of a layer share one.

    Indices that are read are counted on the input, and those that are written on
    the output. `distinct` describes the op of the orbit basis.
    """
    clauses = [*reading(op.input_pattern), *turning(op), *writing(op.output_pattern)]
    if distinct and (groups := op.unequal(sets)):
        limits = (
            f"{listed(f'i{v}' for v in group)} {'all ' * (len(group) > 2)}differ"
            for group in groups
        )
        clauses.append(f"only where {', and '.join(limits)}")
    if clauses == ["the input"]:
        clauses.append("unchanged")
    return ", ".join(clauses)


def listed(words: Iterable[str]) -> str:
    """For example "a, b and c"."""
    *rest, last = words
    return f"{', '.join(rest)} and {last}" if rest else last


def reading(pattern: Pattern) -> list[str]:
    summed, traced, diagonals = _kinds_of_block(pattern)
    k = len(pattern.labels)
    if summed and len(summed) == k:
        return ["the sum of all entries"]
    # The first step names the result, and the others qualify it.
    steps = [
        ("the diagonal", "", "in", diagonals),
        ("the trace", "traced", "over", traced),
        ("the sum", "summed", "over", [summed] if summed else []),
    ]
    clauses: list[str] = []
    for noun, participle, preposition, groups in steps:
        if groups:
            word = participle if clauses else noun
            clauses.append(word + _where(preposition, groups, k))
    return clauses or ["the input"]


def turning(op: Op) -> list[str]:
    moved = [new + 1 for new, old in enumerate(op.pairing) if new != old]
    if not moved:
        return []
    if op.kappa == 2:
        return ["transposed"]
    whose = "its" if op.kappa == op.k1 else "the result's"
    if len(moved) == 2:
        return [f"with {whose} {listed(map(ordinal, moved))} indices swapped"]
    order = ", ".join(str(axis + 1) for axis in op.pairing)
    return [f"with {whose} indices taken in the order ({order})"]


def writing(pattern: Pattern) -> list[str]:
    repeated, filled, diagonals = _kinds_of_block(pattern)
    k = len(pattern.labels)
    if repeated and len(repeated) == k:
        return ["sent to every entry"]
    along = [_indices(repeated)] if repeated else []
    along += ["the diagonal" + _where("in", [axes], k) for axes in filled]
    steps = ["put on the diagonal" + _where("in", diagonals, k)] if diagonals else []
    return steps + (["repeated along " + " and along ".join(along)] if along else [])


def _kinds_of_block(pattern: Pattern) -> tuple[_Axes, list[_Axes], list[_Axes]]:
    """Dropped single axes, dropped diagonals and kept diagonals."""
    axes = blocks(pattern.labels)
    return (
        [axes[block][0] for block in pattern.dropped if len(axes[block]) == 1],
        [axes[block] for block in pattern.dropped if len(axes[block]) > 1],
        [axes[block] for block in pattern.kept if len(axes[block]) > 1],
    )


def _where(preposition: str, groups: Sequence[_Axes], k: int) -> str:
    """The indices that a step acts on, unless they are all k at once."""
    if len(groups[0]) == k:
        return ""
    return " " + listed(f"{preposition} {_indices(axes)}" for axes in groups)


def _indices(axes: _Axes) -> str:
    return f"the {listed(map(ordinal, axes))} {'indices' if axes[1:] else 'index'}"


def ordinal(number: int) -> str:
    words = _ORDINALS.split()
    if number <= len(words):
        return words[number - 1]
    suffixes = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{suffixes.get(number % 10, 'th')}"
