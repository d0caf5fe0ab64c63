"""Classes of ops that coincide when a side's axes may be permuted.

On a symmetric side only the sizes of the blocks matter, so classes are listed
and counted through integer partitions, never through the full list of ops.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import ceil, comb
from typing import Literal

from .counts import op_counts, pattern_count
from .ops import Op, all_ops, kappas
from .partitions import Labels
from .patterns import Pattern, patterns

Symmetry = Literal["input", "output", "both"]


def representative(op: Op, symmetric: Symmetry | None) -> Op:
    """The first op, in weight order, of the class that `op` is in."""
    if symmetric in ("output", "both"):
        op = _first_over_outputs(op, inputs_move=symmetric == "both")
    if symmetric in ("input", "both"):
        op = _first_over_inputs(op)
    return op


def _first_over_outputs(op: Op, inputs_move: bool) -> Op:
    def rank(variable: int) -> tuple[int, bool, int, int]:
        reads = op.inputs.count(variable)
        return -op.outputs.count(variable), not reads, -reads * inputs_move, variable

    return Op.of(op.inputs, sorted(op.outputs, key=rank))


def _first_over_inputs(op: Op) -> Op:
    # Larger blocks sort first, but the transfer variables keep the output's order.
    size = op.inputs.count
    summed = sorted(op.input_pattern.dropped, key=size, reverse=True)
    order: list[int] = []
    for variable in filter(size, dict.fromkeys(op.outputs)):
        while summed and size(summed[0]) > size(variable):
            order.append(summed.pop(0))
        order.append(variable)
    return Op.of([v for v in order + summed for _ in range(size(v))], op.outputs)


def symmetric_ops(
    k1: int, k2: int, symmetric: Symmetry | None, max_transfer: int | None = None
) -> tuple[Op, ...]:
    """One op from each class, in weight order."""
    if symmetric is None:
        return all_ops(k1, k2, max_transfer)
    sources = patterns if symmetric == "output" else _size_patterns
    targets = patterns if symmetric == "input" else _size_patterns
    found = {
        representative(Op.joining(source, tuple(range(kappa)), target), symmetric)
        for kappa in kappas(k1, k2, max_transfer)
        for source, target in product(sources(k1, kappa), targets(k2, kappa))
    }
    return tuple(sorted(found))


def _size_patterns(k: int, kappa: int) -> Iterator[Pattern]:
    """A pattern for each way to size kappa ordered blocks and unordered others."""
    for kept_axes in range(k + 1):
        for kept, rest in product(
            _compositions(kept_axes, kappa), _integer_partitions(k - kept_axes, k)
        ):
            labels = [b for b, size in enumerate(kept + rest) for _ in range(size)]
            yield Pattern(tuple(labels), tuple(range(kappa)))


def _compositions(total: int, parts: int) -> Iterator[Labels]:
    if parts == 0 and total == 0:
        yield ()
    for first in range(1, total + 1 if parts else 0):
        for rest in _compositions(total - first, parts - 1):
            yield (first, *rest)


def _integer_partitions(total: int, largest: int) -> Iterator[Labels]:
    if total == 0:
        yield ()
    for first in range(1, min(total, largest) + 1):
        for rest in _integer_partitions(total - first, first):
            yield (first, *rest)


def symmetric_counts(k1: int, k2: int, symmetric: Symmetry | None) -> tuple[int, ...]:
    """The number of classes for each kappa."""
    if symmetric is None:
        return op_counts(k1, k2)
    if symmetric == "both":
        # Rounding up lets the pairs of a signature share a few tables.
        return tuple(_doubly_symmetric_counts(8 * ceil(max(k1, k2) / 8))[k1, k2])
    free, sized = (k2, k1) if symmetric == "input" else (k1, k2)
    return tuple(
        pattern_count(free, kappa) * _size_pattern_count(sized, kappa)
        for kappa in kappas(k1, k2)
    )


@cache
def _partition_count(total: int) -> int:
    return sum(1 for _ in _integer_partitions(total, total))


def _size_pattern_count(k: int, kappa: int) -> int:
    if kappa == 0:
        return _partition_count(k)
    sizes = range(kappa, k + 1)
    return sum(comb(j - 1, kappa - 1) * _partition_count(k - j) for j in sizes)


@cache
def _doubly_symmetric_counts(top: int) -> dict[tuple[int, int], list[int]]:
    """The classes for each kappa, of all orders up to `top`.

    A class is a multiset of (input axes, output axes), with one item a variable.
    """
    ways = {
        (a, b): [_partition_count(a) * _partition_count(b)] + [0] * min(a, b)
        for a, b in product(range(top + 1), repeat=2)
    }
    for reads, writes in product(range(1, top + 1), repeat=2):
        for a, b in product(range(reads, top + 1), range(writes, top + 1)):
            counts = ways[a, b]
            for kappa, count in enumerate(ways[a - reads, b - writes], start=1):
                counts[kappa] += count
    return ways
