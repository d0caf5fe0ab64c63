"""Several maps at once, so that a full-size tensor is written only once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .bags import _Bags, _linear, _Singles, _takes_bags
from .maps import _Map


class _Fan:
    """The maps between one tensor and its sums and diagonals, on the CPU."""

    def __init__(self, *maps: _Map) -> None:
        self.maps = maps
        columns, start = [], 0  # each cell's row among all the small tensors' rows
        for each in maps:
            small = each.target if each.summed else each.source
            if each.summed:
                columns.append(each.index + start)
            else:  # -1 off the diagonal; the spare row takes what is not stored
                column = each.index.new_full([len(each.target.sample) + 1], -1)
                rows = torch.arange(start, start + len(small.sample), device="cpu")
                columns.append(column.scatter_(0, each.index, rows)[:-1])
            start += len(small.sample)
        table = torch.stack(columns, 1)
        present = table >= 0
        self.spreading = _Bags(table.masked_select(present), present.sum(1))

    def collect(self, x: Tensor) -> Sequence[Tensor]:
        """Each sum and diagonal of x."""
        if not _takes_bags(x):
            return [_to_small(each, x) for each in self.maps]
        bags = [m.scattering if m.summed else m.gathering for m in self.maps]
        parts: Sequence[Tensor] = _linear(
            lambda x: tuple(each.sums(x) for each in bags), self.spread, x
        )
        return parts

    def spread(self, *parts: Tensor) -> Tensor:
        """The adjoint: the sum of the parts, each repeated or put on its diagonal."""
        if not _takes_bags(*parts):
            return _sum_spread(self.maps, parts)
        y: Tensor = _linear(
            lambda *parts: self.spreading.sums(torch.cat(parts)), self.collect, *parts
        )
        return y


def _to_small(along: _Map, x: Tensor) -> Tensor:
    return along.scatter(x) if along.summed else along.gather(x)


def _sum_spread(maps: Sequence[_Map], parts: Sequence[Tensor]) -> Tensor:
    first, *others = [
        along.gather(part) if along.summed else along.scatter(part)
        for along, part in zip(maps, parts, strict=True)
    ]
    return sum(others, first)


class _AddProducts(torch.autograd.Function):
    """y += map.gather(x @ weight) for permutations, with no full-size temporary."""

    @staticmethod
    def forward(
        ctx: Any, y: Tensor, x: Tensor, maps: Sequence[_Map], *weights: Tensor
    ) -> Tensor:
        ctx.maps = maps
        ctx.save_for_backward(x, *weights)
        ctx.mark_dirty(y)
        for along, weight in zip(maps, weights, strict=True):
            if along.is_identity:
                y.addmm_(x, weight)
                continue
            for rows, values in along.gathering.in_blocks(x):
                _add_to_rows(y, rows, values, weight)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Sequence[Tensor | None]:
        x, *weights = ctx.saved_tensors
        terms = list(zip(ctx.maps, weights, strict=True))
        if torch.is_grad_enabled() or not _takes_bags(dy, x):
            moved = [(along.scatter(dy), weight) for along, weight in terms]
            first, *others = (own @ weight.T for own, weight in moved)
            return dy, sum(others, first), None, *(x.T @ own for own, _ in moved)
        whole, dx, dweights = dy.contiguous(), None, []
        for along, weight in terms:
            if along.is_identity:  # which comes first, if at all
                dx = whole @ weight.T if ctx.needs_input_grad[1] else None
                dweights.append(x.T @ whole)
                continue
            if dx is None and ctx.needs_input_grad[1]:
                dx = x.new_zeros(x.shape)
            dweights.append(torch.zeros_like(weight))
            inverse: _Singles = along.scattering
            for rows, values in inverse.in_blocks(whole):
                dweights[-1].addmm_(x[rows].T, values)
                if dx is not None:
                    _add_to_rows(dx, rows, values, weight.T)
        return dy, dx, None, *dweights


_add_products: Callable[..., Tensor] = _AddProducts.apply


def _add_to_rows(y: Tensor, rows: Tensor | slice, x: Tensor, weight: Tensor) -> None:
    if isinstance(rows, slice):
        y[rows].addmm_(x, weight)
    else:
        y.index_add_(0, rows, x @ weight)
