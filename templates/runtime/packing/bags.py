"""The fast way to gather and scatter rows on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..tuned.eager import _in_dispatch_mode, _is_plain_eager
from .spaces import _runs, _starts

_LONGEST_BAG = 4096
_CACHED_VALUES = 2**18


def _takes_bags(*tensors: Tensor) -> bool:
    """Elsewhere `index_select` and `index_add` run, which every tool understands."""
    return tensors[0].is_cpu and _is_plain_eager(*tensors) and not _in_dispatch_mode()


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
        kind = torch.int32 if len(members) < 2**31 else torch.int64
        self.members, self.offsets = members.to(kind), offsets.to(kind)

    def sums(self, x: Tensor) -> Tensor:
        rows = x.detach().contiguous()
        y = nn.functional.embedding_bag(self.members, rows, self.offsets, mode="sum")
        return y if self.pieces is None else self.pieces.sums(y)


class _Singles(_Bags):
    """Bags of one member, or of none where `filled` is False."""

    def __init__(self, members: Tensor, filled: Tensor) -> None:
        super().__init__(members, filled.long())
        self.rows = None if filled.all() else filled.nonzero().squeeze(1)

    def in_blocks(self, x: Tensor) -> Iterator[tuple[Tensor | slice, Tensor]]:
        """The filled rows of `sums(x)` and their values, as many as fit the cache."""
        step = max(_CACHED_VALUES // x.shape[1], 1024)
        for start in range(0, len(self.members), step):
            block = slice(start, start + step)
            values = x.index_select(0, self.members[block])
            yield block if self.rows is None else self.rows[block], values


class _Linear(torch.autograd.Function):
    """A linear function, whose gradient is its `adjoint`, itself differentiable."""

    @staticmethod
    def forward(
        ctx: Any, run: Callable[..., Any], adjoint: Callable[..., Any], *x: Tensor
    ) -> Any:
        ctx.adjoint = adjoint
        return run(*x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Sequence[Tensor | None]:
        found = ctx.adjoint(*grads)
        return None, None, *([found] if isinstance(found, Tensor) else found)


_linear: Callable[..., Any] = _Linear.apply
