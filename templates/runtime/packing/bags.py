"""The fast way to gather and scatter rows on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .spaces import _runs, _starts

_LONGEST_BAG = 4096


class _Bags:
    """Row r of the result is the sum of the next counts[r] rows that `members` names.

    Sorted beforehand like this, a scatter needs no zeroing and no sort of its own.
    """

    def __init__(self, members: Tensor, counts: Tensor) -> None:
        offsets = _starts(counts)
        self.pieces: _Bags | None = None
        if len(counts) and counts.max() > _LONGEST_BAG:
            # One running sum of a million float32 terms can be off by 1%.
            pieces = (counts + _LONGEST_BAG - 1) // _LONGEST_BAG
            bag, piece = _runs(pieces)
            offsets = offsets[bag] + piece * _LONGEST_BAG
            self.pieces = _Bags(torch.arange(len(bag), device=bag.device), pieces)
        self.members, self.offsets = members.int(), offsets.int()

    def apply(self, x: Tensor, adjoint: Callable[[Tensor], Tensor]) -> Tensor:
        y: Tensor = _SumBags.apply(x, self, adjoint)  # type: ignore[no-untyped-call]
        return y

    def sums(self, x: Tensor) -> Tensor:
        rows = x.detach().contiguous()
        y = nn.functional.embedding_bag(self.members, rows, self.offsets, mode="sum")
        return y if self.pieces is None else self.pieces.sums(y)


class _SumBags(torch.autograd.Function):
    """The gradient of the sums is the adjoint map, itself differentiable."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bags: _Bags, adjoint: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.adjoint = adjoint
        return bags.sums(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.adjoint(grad), None, None
