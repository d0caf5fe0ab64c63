"""Contractions of packed and sparse tensors, and a layer's aggregation of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..common.products import _check_product
from ..packing.cells import _Cells
from ..packing.maps import _prepare_map, _wide
from .arguments import _common_dtype
from .products import _contract, _Contraction
from .rows import _layout
from .tries import _trie


class _RowProduct(_Contraction):
    """`result` names its space, and `layout` what the formula needs of the Packing.

    Where the terms are one tensor's cells, `maps` lead from there to each tensor.
    """

    def __init__(
        self, formula: Any, result: str, layout: list[str], maps: Sequence[str] = ()
    ) -> None:
        super().__init__(formula)
        self.result, self.layout, self.maps = result, layout, maps

    def __call__(self, cells: _Cells, *x: Tensor) -> Any:
        widths, is_plain = [t.shape[-1] for t in x], not self.needs_operator(x[0])
        if is_plain and self.maps:
            *reads, write = maps = [cells.map(key) for key in self.maps]
            pairs = zip(maps, [*widths, max(widths)], strict=True)
            if any(along.is_identity and c == max(widths) for along, c in pairs):
                parts = [along.gather(t) for along, t in zip(reads, x, strict=True)]
                return write.scatter(functools.reduce(torch.mul, parts))
        shape = [cells.space(self.result).rows, max(widths)]
        x = *x, *_layout(cells, *self.layout)
        is_small = self.layout and not self.plain.largest[1:]  # autograd may keep all
        if is_plain and is_small and not cells.indices.is_traced:
            return self.plain.at_once(shape, 1, x)
        return self.formula(shape, 1, *x)


def _prepare_products(cells: _Cells, *products: _RowProduct) -> None:
    """Do now all that sorts sparse cells, or reads a value on the host."""
    like = torch.empty(0, device=cells.indices.device)
    for product in products:
        plain, layout = product.plain, _layout(cells, *product.layout)
        x = [*[like] * plain.operands, *layout]
        if not product.has_kernels(like):
            plain.chunks(plain.spaces(x))
            for key in product.maps:
                _prepare_map(cells.map(key))
        elif not like.is_cpu:
            product.formula.suited(like).prepare(plain, x)


def _prepare_kernels(cells: _Cells, *products: _RowProduct) -> None:
    """Sort cells of order 2 for the kernels of every device that a batch may go to."""
    for product in products:
        x = [*[torch.empty(0)] * product.plain.operands]
        x += _layout(cells, *product.layout)
        for space in product.plain.spaces(x):
            for order in () if space.complete else ((0, 1), (1, 0)):
                _trie(space, order)
        for kernels in product.formula.kernels:
            if hasattr(kernels, "prepare"):
                kernels.prepare(product.plain, x)


def _pooled(
    product: Callable[..., Tensor],
    factors: Sequence[Tensor],
    cells: _Cells,
    equation: str,
    names: Sequence[str],
    summed: Sequence[str],
) -> Tensor:
    """A contraction with the layer's aggregation over the index sets `summed`.

    `names` are those of each factor's space, and then of the result's. With the
    `equation`, they are the key of its counts.
    """
    if cells.aggregation == "sum":
        given: list[Any] = [cells.reference_n.get(name) for name in summed]
        known = [n for n in given if n is not None]
        return _contract(
            product, factors, cells, divisor=math.prod(known) if known else None
        )
    *spaces, result = [cells.space(name) for name in names]

    def count() -> Tensor:
        """[rows, 1]: how many combinations of stored cells each row sums."""
        if all(space.complete and space.covers is None for space in spaces):
            return cells.indices.per_sample(summed)[result.sample, None].clamp(min=1)
        covers = [
            torch.ones_like(s.sample) if s.covers is None else s.covers for s in spaces
        ]
        return product(cells, *[n[:, None].float() for n in covers]).clamp(min=1)

    # A factor may hold means, of unequal numbers of stored cells.
    totals = [
        x if space.covers is None else _wide(x) * space.covers[:, None]
        for x, space in zip(factors, spaces, strict=True)
    ]
    key = "matches", equation, *names
    y = _contract(product, totals, cells, divisor=cells.indices.cached(key, count))
    return y.to(_common_dtype(factors))


def _check_factor_rows(
    cells: _Cells, factors: Sequence[tuple[str, Tensor]], reduce: str
) -> None:
    """Each factor comes with the name of its space."""
    for at, (name, x) in enumerate(factors, 1):
        cells.check(f"factor {at}", x, name, x.shape[-1] if torch.is_tensor(x) else 0)
    _check_product([x.shape[-1] for _, x in factors], reduce)
