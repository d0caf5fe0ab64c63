"""Several maps at once, so that a full-size tensor is written only once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .indices import _starts
from .maps import _Map
from .segments import _linear, _SegmentSum, _takes_fast_path


class _FusedMaps:
    """The maps between one tensor and its sums and diagonals."""

    def __init__(self, maps: Sequence[_Map]) -> None:
        self.maps = maps

    def collect(self, x: Tensor) -> Sequence[Tensor]:
        """Each sum and diagonal of x."""
        if len(self.maps) == 1 or not _takes_fast_path(x):
            return [m.scatter(x) if m.summed else m.gather(x) for m in self.maps]
        sums = [m.scattering() if m.summed else m.gathering() for m in self.maps]
        parts: Sequence[Tensor] = _linear(
            lambda x: tuple(each.sums(x) for each in sums), self.spread, x
        )
        return parts

    def spread(self, *parts: Tensor) -> Tensor:
        """The adjoint: the sum of the parts, each repeated or put on its diagonal."""
        if len(self.maps) == 1 or not _takes_fast_path(*parts):
            first, *others = [
                along.gather(part) if along.summed else along.scatter(part)
                for along, part in zip(self.maps, parts, strict=True)
            ]
            return sum(others, first)
        key = "spreading", *(along.key for along in self.maps)
        spreading = self.maps[0].indices.cached(key, self._spreading)
        y: Tensor = _linear(
            lambda *parts: spreading.sums(torch.cat(parts)), self.collect, *parts
        )
        return y

    def _spreading(self) -> _SegmentSum:
        """For each cell, the rows that add up to it, of the parts laid end to end."""
        gathers: list[Any] = [
            along.gathering() if along.summed else along.scattering()
            for along in self.maps
        ]
        counts = torch.zeros_like(gathers[0].offsets, dtype=torch.long)
        for each in gathers:
            counts[slice(None) if each.rows is None else each.rows] += 1
        members = counts.new_empty(sum(len(each.members) for each in gathers))
        places, start = _starts(counts), 0
        for along, each in zip(self.maps, gathers, strict=True):
            rows = slice(None) if each.rows is None else each.rows
            members.scatter_(0, places[rows], each.members.long() + start)
            places[rows] += 1
            start += (along.target if along.summed else along.source).rows
        return _SegmentSum(members, counts)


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
            for rows, values in along.gathering().in_blocks(x):
                _add_to_rows(y, rows, values, weight)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Sequence[Tensor | None]:
        x, *weights = ctx.saved_tensors
        terms = list(zip(ctx.maps, weights, strict=True))
        if torch.is_grad_enabled() or not _takes_fast_path(dy, x):
            moved = [(along.scatter(dy), weight) for along, weight in terms]
            first, *others = (grad @ weight.T for grad, weight in moved)
            return dy, sum(others, first), None, *(x.T @ grad for grad, _ in moved)
        whole, dx, dweights = dy.contiguous(), None, []
        for along, weight in terms:
            if along.is_identity and dx is None:
                dx = whole @ weight.T if ctx.needs_input_grad[1] else None
                dweights.append(x.T @ whole)
                continue
            if dx is None and ctx.needs_input_grad[1]:
                dx = x.new_zeros(x.shape)
            dweights.append(torch.zeros_like(weight))
            inverse: Any = along.scattering()
            for rows, values in inverse.in_blocks(whole):
                dweights[-1].addmm_(x[rows].T, values)
                if dx is not None:
                    _add_to_rows(dx, rows, values, weight.T)
        return dy, dx, None, *dweights


def _add_to_rows(y: Tensor, rows: Tensor | slice, x: Tensor, weight: Tensor) -> None:
    if isinstance(rows, slice):
        y[rows].addmm_(x, weight)
    else:
        y.index_add_(0, rows, x @ weight)
