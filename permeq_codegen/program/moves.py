"""How cells get from one index to another, in the moves that array libraries have."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from .steps import Variables


class Move(NamedTuple):
    """`axes` are those of the larger side that are tied, summed or new.

    A permutation's axis i is the axis axes[i] that it was given.
    """

    kind: Literal["diagonal", "sum", "permute", "repeat", "embed"]
    before: Variables
    after: Variables
    axes: tuple[int, ...]

    def sets(self, variable_sets: Mapping[int, str]) -> list[str]:
        """The index set of each of `axes`."""
        larger = max(self.before, self.after, key=len)
        return [variable_sets[larger[axis]] for axis in self.axes]


def distinct(variables: Variables) -> Variables:
    return tuple(dict.fromkeys(variables))


def moves(source: Variables, target: Variables) -> Iterator[Move]:
    """Those of target[...] += source[...], in the order that keeps tensors smallest."""
    read, written = distinct(source), distinct(target)
    kept = tuple(v for v in read if v in written)
    permuted = tuple(v for v in written if v in read)
    if read != source:
        tied = tuple(i for i, v in enumerate(source) if source.count(v) > 1)
        yield Move("diagonal", source, read, tied)
    if kept != read:
        yield Move("sum", read, kept, _without(read, kept))
    if permuted != kept:
        yield Move("permute", kept, permuted, tuple(map(kept.index, permuted)))
    if written != permuted:
        yield Move("repeat", permuted, written, _without(written, permuted))
    yield from embeddings(target)


def embeddings(target: Variables) -> Iterator[Move]:
    """From the distinct variables to `target`, by diagonals of two axes each."""
    before = distinct(target)
    for axis, variable in enumerate(target):
        if (first := target.index(variable)) < axis:
            after = (*before[:axis], variable, *before[axis:])
            yield Move("embed", before, after, (first, axis))
            before = after


def _without(variables: Variables, others: Variables) -> tuple[int, ...]:
    return tuple(axis for axis, v in enumerate(variables) if v not in others)
