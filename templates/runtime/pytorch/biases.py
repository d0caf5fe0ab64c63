"""Biases, where there are too many to give each a line."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..common.patterns import _by_pattern


def _on_cells(
    bias: Tensor,
    patterns: Sequence[str],
    sets: Sequence[str],
    indices: Sequence[Tensor],
    distinct: bool = False,
) -> Tensor:
    """The sum of the biases, each on the cells whose `indices` fit its pattern."""
    rows = dict(zip(patterns, bias.unbind(), strict=True))

    def tie(axis: int, other: int, y: Tensor, tied: Tensor) -> Tensor:
        equal = indices[axis] == indices[other]
        return torch.where(equal, tied, y) if distinct else y + equal * tied

    total = _by_pattern(rows, bias.new_zeros(bias.shape[-1]), sets, tie)
    return total + sum(torch.zeros_like(i, dtype=bias.dtype) for i in indices)


def _indices(sizes: Sequence[int], device: torch.device) -> list[Tensor]:
    """Each axis's index, shaped to broadcast against [*sizes, channels]."""
    return [
        torch.arange(size, device=device).view(size, *[1] * (len(sizes) - axis))
        for axis, size in enumerate(sizes)
    ]
