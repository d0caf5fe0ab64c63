"""Which weights get how much variance. docs/layer.md derives the rule."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import factorial, prod
from typing import NamedTuple

from ..core import Labels
from ..spec.selection import Selection

MINOR_SHARE = 0.01


class Run(NamedTuple):
    """weight[start:stop], some of `sharers` leading ops that write the same cells.

    Averaging the output spreads those cells over `spread` times as many.
    """

    start: int
    stop: int
    sharers: int
    spread: int


@dataclass(frozen=True)
class Initialisation:
    """A cell's leading ops share a variance of 1; all others share MINOR_SHARE."""

    leading: tuple[Run, ...]
    minor_count: int


def initialisation(selection: Selection) -> Initialisation:
    runs = []
    for slots, spread in _leading_slots(selection):
        for _, run in groupby(enumerate(slots), key=lambda pair: pair[1] - pair[0]):
            consecutive = [slot for _, slot in run]
            runs.append(Run(consecutive[0], consecutive[-1] + 1, len(slots), spread))
    leading_count = sum(run.stop - run.start for run in runs)
    return Initialisation(tuple(sorted(runs)), len(selection.ops) - leading_count)


def _leading_slots(selection: Selection) -> Iterator[tuple[list[int], int]]:
    """The ops with most transfer variables, and the spread, for each kind of cell.

    Orbit ops with different output partitions write disjoint cells. From order
    k to k, the ones that lead there must also sum nothing, to keep the scale.
    """
    orbit = selection.basis == "orbit"
    averaged = orbit and selection.symmetric_output
    avoid_sums = orbit and selection.k1 == selection.k2
    ranked: dict[Labels, dict[tuple[int, int], list[int]]] = defaultdict(dict)
    for slot, op in enumerate(selection.ops):
        cells = op.output_pattern.labels if orbit else ()
        if averaged:  # only the sizes of the blocks tell cells apart
            cells = tuple(sorted(Counter(cells).values()))
        rank = op.kappa, -len(op.summation) if avoid_sums else 0
        ranked[cells].setdefault(rank, []).append(slot)
    for cells, slots in ranked.items():
        yield slots[max(slots)], _partitions_with(cells) if averaged else 1


def _partitions_with(sizes: tuple[int, ...]) -> int:
    """How many set partitions have blocks of these sizes."""
    alike = prod(map(factorial, [*sizes, *Counter(sizes).values()]))
    return factorial(sum(sizes)) // alike
