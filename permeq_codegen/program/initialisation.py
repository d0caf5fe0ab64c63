"""Which weights get how much variance. docs/layer.md derives the rule."""

from collections import Counter, defaultdict
from itertools import groupby
from math import factorial, prod
from typing import NamedTuple

from ..core import Pair, Term
from ..core.partitions import blocks
from ..spec.selection import Selection

MINOR_SHARE = 0.01

_Cells = tuple[object, ...]


class Share(NamedTuple):
    """An op's variance is `total` / `sharers`, over its number of input channels."""

    total: float
    sharers: int

    def __str__(self) -> str:
        return f"{self.total} / {self.sharers}".removesuffix(" / 1")


def initialisation(selection: Selection) -> dict[Pair, list[tuple[int, Share]]]:
    """Each weight as runs of ops with the same share.

    A cell's leading ops share a variance of 1, and the output's others MINOR_SHARE.
    """
    shares: dict[Term, Share] = {}
    for _, of_output in groupby(selection.terms, key=lambda term: term.pair.target):
        terms = list(of_output)
        by_cells: dict[_Cells, list[Term]] = defaultdict(list)
        for term in terms:
            by_cells[_cells(term, selection)].append(term)
        for writers in by_cells.values():
            best = max(_rank(term, selection) for term in writers)
            leading = [term for term in writers if _rank(term, selection) == best]
            share = Share(_spread(leading[0], selection) ** 2, len(leading))
            shares |= dict.fromkeys(leading, share)
        minor = [term for term in terms if term not in shares]
        shares |= dict.fromkeys(minor, Share(MINOR_SHARE, len(minor)))
    return {
        pair: [
            (len(list(run)), share) for share, run in groupby(ops, shares.__getitem__)
        ]
        for pair, ops in groupby(selection.terms, key=lambda term: term.pair)
    }


def _rank(term: Term, selection: Selection) -> tuple[int, int]:
    """Those with most transfer variables lead. Where others could, as among several
    tensors or the orbit ops from order k to k, they must also sum least. A sum that
    joins a product's factors does not count."""
    like_to_like = selection.basis == "orbit" and selection.k1 == selection.k2
    avoid_sums = like_to_like or not selection.signature.is_plain
    operands = term.operand_labels
    dropped = term.op.input_pattern.dropped
    sums = [block for block in dropped if sum(block in x for x in operands) == 1]
    return term.op.kappa, -len(sums) * avoid_sums


def _cells(term: Term, selection: Selection) -> _Cells:
    """Orbit ops with different output partitions write disjoint cells."""
    if selection.basis != "orbit":
        return ()
    labels = term.op.output_pattern.labels
    return _block_sizes(term) if selection.symmetric_output else labels


def _block_sizes(term: Term) -> tuple[tuple[str, int], ...]:
    sets, labels = term.pair.target.sets, term.op.output_pattern.labels
    return tuple(sorted((sets[axes[0] - 1], len(axes)) for axes in blocks(labels)))


def _spread(term: Term, selection: Selection) -> int:
    """Averaging an orbit op's output spreads its cells over this many times as many."""
    if selection.basis != "orbit" or not selection.symmetric_output:
        return 1
    sizes = _block_sizes(term)
    alike = [*(size for _, size in sizes), *Counter(sizes).values()]
    orders = Counter(term.pair.target.sets).values()
    return prod(map(factorial, orders)) // prod(map(factorial, alike))
