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


def _runs(counts: Tensor, first: Tensor | int = 0) -> tuple[Tensor, Tensor]:
    """For runs of these lengths: each item's run, and its place there from `first`."""
    run = torch.repeat_interleave(counts)
    shifts = (first - _starts(counts)).index_select(0, run)
    return run, torch.arange(len(run), device=run.device) + shifts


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
        sample = counts.nonzero().squeeze(1)
        cells: list[Tensor] = []
        for axis in axes:  # each row becomes one for each entity of its sample
            row, entity = _runs(axis.sizes[sample], axis.starts[sample])
            sample = sample.index_select(0, row)
            cells = [index.index_select(0, row) for index in cells] + [entity]
        self.sample, self.cells = sample, tuple(cells)

    def find(self, sample: Tensor, cells: Sequence[Tensor]) -> Tensor:
        if len(cells) < 2:
            return cells[0] if cells else sample
        place, first = cells[0], self.axes[0].starts  # the place of a sample's first
        for axis, index in zip(self.axes[1:], cells[1:], strict=True):
            place = index.addcmul(place, axis.sizes.index_select(0, sample))
            first = axis.starts.addcmul(first, axis.sizes)
        return place + (self.starts - first).index_select(0, sample)


def _mirror_images(space: _Space) -> Iterator[list[Tensor]]:
    """The cells, under each permutation of axes that have the same index set."""
    names = [axis.name for axis in space.axes]
    for order in itertools.permutations(range(len(names))):
        if [names[axis] for axis in order] == names:
            yield [space.cells[axis] for axis in order]
