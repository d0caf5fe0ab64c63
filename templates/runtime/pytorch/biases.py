"""Biases, where there are too many to give each a line."""

import string
from collections.abc import Sequence

import torch
from torch import Tensor


def _on_cells(
    bias: Tensor,
    patterns: Sequence[str],
    sets: Sequence[str],
    indices: Sequence[Tensor],
    distinct: bool = False,
) -> Tensor:
    """The sum of the biases, each on the cells whose `indices` fit its pattern."""
    rows = dict(zip(patterns, bias.unbind(), strict=True))
    zero = bias.new_zeros(bias.shape[-1])

    def total(start: str) -> Tensor:
        """That of the patterns which begin with `start`."""
        if (axis := len(start)) == len(sets):
            return rows.get(start, zero)
        *earlier, new = list(string.ascii_lowercase[: len(set(start)) + 1])
        y = total(start + new)
        for letter in earlier:
            if sets[other := start.index(letter)] == sets[axis]:
                equal = indices[axis] == indices[other]
                tied = total(start + letter)
                y = torch.where(equal, tied, y) if distinct else y + equal * tied
        return y

    return total("") + sum(torch.zeros_like(i, dtype=bias.dtype) for i in indices)


def _indices(sizes: Sequence[int], device: torch.device) -> list[Tensor]:
    """Each axis's index, shaped to broadcast against [*sizes, channels]."""
    return [
        torch.arange(size, device=device).view(size, *[1] * (len(sizes) - axis))
        for axis, size in enumerate(sizes)
    ]
