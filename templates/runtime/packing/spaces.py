"""Spaces: which cell each row of a [cells, channels] tensor holds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_MOST_ROWS = 2**31 - 1


def _starts(counts: Tensor) -> Tensor:
    """Where each run begins, if runs of these lengths lie end to end."""
    return counts.cumsum(0) - counts


def _runs(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths: each item's run, and its place in that run."""
    run = torch.repeat_interleave(counts)
    return run, torch.arange(len(run), device=run.device) - _starts(counts)[run]


class _Entities(NamedTuple):
    """An index set, numbered through the batch, sample after sample."""

    name: str
    sizes: Tensor  # [samples]
    starts: Tensor  # [samples]
    sample: Tensor  # [entities]


class _Space:
    """The rows of a tensor: row r is the cell (cells[0][r], cells[1][r], ...)."""

    axes: tuple[_Entities, ...]
    sample: Tensor
    cells: tuple[Tensor, ...]
    complete: bool  # whether every cell has a row
    covers: Tensor | None = None  # the stored cells behind each row, if not one each

    def find(self, sample: Tensor, cells: Sequence[Tensor]) -> Tensor:
        """The row of each cell, or one past the last row where it has none."""
        raise NotImplementedError


class _AllCells(_Space):
    """Every cell: each sample's in row-major order, sample after sample."""

    complete = True

    def __init__(self, axes: Sequence[_Entities], samples: Tensor) -> None:
        self.axes = tuple(axes)
        counts = torch.ones(len(samples), dtype=torch.long, device=samples.device)
        for axis in axes:
            counts = (counts * axis.sizes).clamp(max=_MOST_ROWS + 1)
        if counts.sum() > _MOST_ROWS:
            raise ValueError(
                f"sizes give a packed tensor of order {len(axes)} more than "
                f"{_MOST_ROWS} cells. Use smaller batches, or --storage sparse."
            )
        self.starts = _starts(counts)
        self.sample, place = _runs(counts)
        self.cells = ()
        for axis in reversed(axes):
            size = axis.sizes[self.sample]
            self.cells = (axis.starts[self.sample] + place % size, *self.cells)
            place = place // size

    def find(self, sample: Tensor, cells: Sequence[Tensor]) -> Tensor:
        if len(cells) < 2:
            return cells[0] if cells else sample
        place = torch.zeros_like(sample)
        for axis, index in zip(self.axes, cells, strict=True):
            place = place * axis.sizes[sample] + index - axis.starts[sample]
        return self.starts[sample] + place


def _mirror_images(space: _Space) -> Iterator[list[Tensor]]:
    """The cells, under each permutation of axes that have the same index set."""
    names = [axis.name for axis in space.axes]
    for order in itertools.permutations(range(len(names))):
        if [names[axis] for axis in order] == names:
            yield [space.cells[axis] for axis in order]
