"""Which tensor comes from which, on either side of the multiplies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from ..core import Labels, Pattern
from ..core.partitions import block_count, merge, relabel
from .steps import Factor, Index, Step, Update


@dataclass(frozen=True)
class Link:
    """How a small tensor follows from a larger one, along `axes` of the larger.

    Reducing reads it downwards: sum those axes, or take their diagonal, which
    stays at the place of the first. Broadcasting reads it upwards: repeat along
    those axes, or add onto their diagonal.
    """

    small: Pattern
    large: Pattern
    kind: Literal["sum", "diagonal"]
    axes: tuple[int, ...]

    def reduce(self, large: Step) -> Update:
        axes = tuple(range(self.large.order))
        if self.kind == "sum":
            small = tuple(axis for axis in axes if axis not in self.axes)
        else:
            small, axes = axes[:-1], merge(axes, *self.axes)
        return Update(Index(small), (Factor(large, Index(axes)),))

    def broadcast(self, small: Step) -> Update:
        down = self.reduce(small)
        return Update(down.factors[0].at, (Factor(small, down.target),))


def link_tree(needed: Iterable[Pattern]) -> tuple[Link, ...]:
    """Link each pattern to its smallest parent, largest tensors first."""
    links: dict[Pattern, Link] = {}
    present: dict[Labels, list[Pattern]] = {}
    diagonals: dict[Pattern, Link] = {}

    def add(pattern: Pattern) -> None:
        if pattern in present.get(pattern.labels, ()):
            return
        if pattern.order < len(pattern.labels):
            links[pattern] = diagonals.get(pattern) or new_link(pattern)
        present.setdefault(pattern.labels, []).append(pattern)
        for link in _diagonals_of(pattern):
            diagonals.setdefault(link.small, link)

    def new_link(pattern: Pattern) -> Link:
        if not pattern.dropped:
            add(Pattern.whole(_split(pattern.labels)))
            return diagonals[pattern]
        kept = set(pattern.kept)
        if not any(kept < set(p.kept) for p in present.get(pattern.labels, ())):
            add(Pattern.whole(pattern.labels))
        parents = (p for p in present[pattern.labels] if kept < set(p.kept))
        parent = min(parents, key=lambda p: p.order)
        axes = tuple(i for i, block in enumerate(parent.kept) if block not in kept)
        return Link(pattern, parent, "sum", axes)

    for pattern in sorted(set(needed), key=largest_first):
        add(pattern)
    return tuple(links[pattern] for pattern in sorted(links, key=largest_first))


def largest_first(pattern: Pattern) -> tuple[int, Pattern]:
    return -pattern.order, pattern


def _diagonals_of(pattern: Pattern) -> Iterator[Link]:
    for (i, first), (j, second) in combinations(enumerate(pattern.kept), 2):
        kept = tuple(b - (b > second) for b in pattern.kept if b != second)
        small = Pattern(merge(pattern.labels, first, second), kept)
        yield Link(small, pattern, "diagonal", (i, j))


def _split(labels: Labels) -> Labels:
    """The partition with its last repeated axis in a block of its own."""
    last = max(i for i, label in enumerate(labels) if label in labels[:i])
    return relabel([*labels[:last], block_count(labels), *labels[last + 1 :]])
