"""From ops to a schedule that computes only what they need."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ...core import Labels, Op, Pattern, bias_patterns
from ...spec.selection import Selection
from ..tree import link_tree
from .steps import Mix, Schedule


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
