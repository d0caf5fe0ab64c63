"""From ops to a schedule that computes only what they need."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby

from ...core import Labels, Op, Pattern, bias_patterns
from ...core.partitions import block_count, merge, relabel
from ...spec.selection import Selection
from .steps import Link, Mix, Schedule


def plan(selection: Selection) -> Schedule:
    ops = selection.diagram_ops
    biases: tuple[Labels, ...] = selection.biases
    if selection.basis == "orbit":
        biases = bias_patterns(selection.k2)
    targets = {op.output_pattern for op in ops} | {Pattern(b, ()) for b in biases}
    return Schedule(
        k1=selection.k1,
        k2=selection.k2,
        ops=ops,
        biases=biases,
        reduce=link_tree(op.input_pattern for op in ops),
        mix=tuple(_mixes(ops)),
        broadcast=link_tree(targets)[::-1],
        symmetrise=selection.symmetric_output and selection.k2 > 1,
    )


def _mixes(ops: Sequence[Op]) -> Iterator[Mix]:
    start = 0
    for _, run in groupby(ops, key=lambda op: op.output_pattern):
        shared = Mix(tuple(run), start)
        if shared.reads_x:
            yield from (Mix((op,), i) for i, op in enumerate(shared.ops, start))
        else:
            yield shared
        start = shared.stop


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

    for pattern in sorted(set(needed), key=_largest_first):
        add(pattern)
    return tuple(links[pattern] for pattern in sorted(links, key=_largest_first))


def _largest_first(pattern: Pattern) -> tuple[int, Pattern]:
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
