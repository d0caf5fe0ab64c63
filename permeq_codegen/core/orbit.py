"""The orbit basis, where variables are distinct, in terms of the diagram basis.

"This letter differs from all earlier ones" is 1 less the cases in which it equals
one of them. Doing that for each axis, from the last, leaves only diagram ops.
"""

from collections.abc import Iterable, Iterator, Sequence

from .ops import Op
from .partitions import merge


def merges(op: Op, axis: int, sets: Sequence[str] = ()) -> list[Op]:
    """The ops that equate the letter first seen at `axis` with an earlier one.

    Axes count through the op's name. `sets` keeps letters of unlike sets apart.
    """
    labels = op.inputs + op.outputs
    if labels.index(labels[axis]) < axis:
        return []
    merged = (
        merge(labels, earlier, labels[axis])
        for earlier in range(labels[axis])
        if not sets or sets[labels.index(earlier)] == sets[axis]
    )
    return [Op(axes[: op.k1], axes[op.k1 :]) for axes in merged]


def orbit_expansion(op: Op, sets: Sequence[str] = ()) -> dict[Op, int]:
    """The coefficients mu in orbit(op) = sum of mu * diagram(coarser op).

    With every coefficient set to 1 this is the inverse: diagram(op) as a sum
    of orbit ops.
    """
    terms = {op: 1}
    for axis in reversed(range(op.k1 + op.k2)):
        for term, mu in list(terms.items()):
            for merged in merges(term, axis, sets):
                terms[merged] = terms.get(merged, 0) - mu
    return terms


def coarsenings(ops: Iterable[Op], sets: Sequence[str] = ()) -> Iterator[Op]:
    """Each op in the expansion of any of `ops`, once."""
    pending = list(dict.fromkeys(ops))
    seen = set(pending)
    while pending:
        yield (op := pending.pop())
        for axis in range(op.k1 + op.k2):
            coarser = [other for other in merges(op, axis, sets) if other not in seen]
            seen.update(coarser)
            pending += coarser
