"""What a layer adds to a contraction: its aggregation, its checks and its sorting."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..common.products import _check_product
from ..packing.cells import _Cells
from ..packing.indices import _tally
from ..packing.maps import _wide
from ..packing.spaces import _Space
from ..pytorch.entities import _IndexSet
from .dense import _terms
from .groups import _alphabet
from .packed import _contract_rows, _letter_sets, _maps_from
from .tuples import _sorted_tuples, _tuples


def _divisor_for(summed: Sequence[_IndexSet], order: int) -> Tensor | float:
    """What sums over these sets are divided by, in a shape that fits this order."""
    total: Tensor | float = 1.0
    for n in summed:
        like: Any = None if n.mask is None else n.mask[(..., *[None] * order)]
        total = total * n.divisor(like)
    return total


def _pooled(
    contract: Callable[..., Tensor],
    equation: str,
    cells: _Cells,
    names: Sequence[str],
    *factors: Tensor,
) -> Tensor:
    """`contract` on rows, with the layer's aggregation in place of its sums."""
    spaces, terms = [cells.space(name) for name in names], _terms(equation)
    if cells.aggregation == "sum":
        given = [cells.reference_n.get(name) for name in _summed_sets(terms, spaces)]
        known = [n for n in given if n is not None]
        divisor = functools.reduce(operator.mul, known) if known else None
        return contract(equation, cells, names, *factors, divisor=divisor)
    # A factor may hold means, of unequal numbers of stored cells.
    totals = [
        x if space.covers is None else _wide(x) * space.covers[:, None]
        for x, space in zip(factors, spaces, strict=False)
    ]
    counts = cells.indices.cached(
        ("matches", equation, *[space.key for space in spaces]),
        lambda: _count_matches(equation, cells, names).clamp(min=1),
    )
    y = contract(equation, cells, names, *totals, divisor=counts)
    return y.to(functools.reduce(torch.promote_types, [x.dtype for x in factors]))


def _summed_sets(terms: Sequence[str], spaces: Sequence[_Space]) -> list[str]:
    pairs = zip(_alphabet(terms), _letter_sets(terms, spaces), strict=True)
    return [name for letter, name in pairs if letter not in terms[-1]]


def _count_matches(equation: str, cells: _Cells, names: Sequence[str]) -> Tensor:
    """[result rows, 1]: how many combinations of stored cells each row sums."""
    spaces, terms = [cells.space(name) for name in names], _terms(equation)
    indices, (*factors, result) = cells.indices, spaces
    if not all(space.complete for space in spaces):
        *sources, target = _tuples(terms, spaces).unbind()
        weights = torch.ones_like(target)
        for space, rows in zip(factors, sources, strict=True):
            if (covers := space.covers) is not None:
                weights = weights * covers.index_select(0, rows)
        return _tally(target, result.rows, weights)[:, None]
    if all(space.covers is None for space in factors):
        counts = indices.per_sample(_summed_sets(terms, spaces))
        return counts.index_select(0, result.sample)[:, None]
    covered = [
        torch.ones_like(space.sample) if space.covers is None else space.covers
        for space in factors
    ]
    floats = [x[:, None].float() for x in covered]
    return _contract_rows(equation, cells, names, *floats).long()


def _prepare_contraction(
    equation: str, cells: _Cells, names: Sequence[str], native: bool = False
) -> None:
    """Do now all that sorts, or reads a value on the host."""
    spaces, terms = [cells.space(name) for name in names], _terms(equation)
    _ = [space.covers for space in spaces]
    if all(space.complete for space in spaces):
        return
    _tuples(terms, spaces)
    for term, space in zip(terms, spaces, strict=True):
        if not native and not space.complete and len(term) == len(_alphabet(terms)):
            for along in _maps_from(term, space, terms, spaces):
                along.prepare()
            return
    for target in range(len(spaces)):
        _sorted_tuples(terms, spaces, target)


def _check_factor_rows(
    cells: _Cells, factors: Sequence[tuple[str, Tensor]], reduce: str
) -> None:
    """Each factor comes with the name of its space."""
    for at, (name, x) in enumerate(factors, 1):
        cells.check(f"factor {at}", x, name, x.shape[-1] if torch.is_tensor(x) else 0)
    _check_product([x.shape[-1] for _, x in factors], reduce)
