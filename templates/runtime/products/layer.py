"""What a layer adds to a contraction: its checks and its aggregation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..common.products import _check_product
from ..packing.cells import _Cells
from ..packing.maps import _wide
from ..pytorch.entities import _IndexSet
from .packed import _count_matches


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
    spaces = [cells.space(name) for name in names]
    *terms, result = equation.replace("->", ",").split(",")
    sets = [name for space in spaces for name in space.axes]
    by_letter = dict(zip("".join(terms), sets, strict=False))
    summed = [name for letter, name in by_letter.items() if letter not in result]
    divisor: Any = 1
    if cells.aggregation == "sum":
        for name in summed:
            divisor = divisor * (cells.reference_n.get(name) or 1)
    elif all(s.complete and s.covers is None for s in spaces[:-1]):
        for name in summed:
            sizes = cells.indices.sizes[name].clamp(min=1)
            divisor = divisor * sizes[spaces[-1].sample, None]
    else:
        # A factor may hold means, of unequal numbers of stored cells.
        totals = [
            x if space.covers is None else _wide(x) * space.covers[:, None]
            for x, space in zip(factors, spaces, strict=False)
        ]
        divisor = _count_matches(equation, cells, names).clamp(min=1)
        y = contract(equation, cells, names, *totals, divisor=divisor)
        return y.to(factors[0].dtype)
    return contract(equation, cells, names, *factors, divisor=divisor)


def _check_factor_rows(
    cells: _Cells, factors: Sequence[tuple[str, Tensor]], reduce: str
) -> None:
    """Each factor comes with the name of its space."""
    for at, (name, x) in enumerate(factors, 1):
        cells.check(f"factor {at}", x, name, x.shape[-1] if torch.is_tensor(x) else 0)
    _check_product([x.shape[-1] for _, x in factors], reduce)
