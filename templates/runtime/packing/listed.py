"""The spaces of sparse tensors, and of their sums and diagonals."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .spaces import _AllCells, _Entities, _mirror_images, _Space


class _ListedCells(_Space):
    """Some of the cells, of order 2 or more, in any order.

    They are ranked one axis at a time. A key is a rank times a number of entities,
    so it fits int64 at every order, as (i * n + j) * n + k would not.
    """

    complete = False

    def __init__(
        self, axes: Sequence[_Entities], cells: Sequence[Tensor], merge: bool = False
    ) -> None:
        """With `merge`, a cell that is listed several times gets one row."""
        self.axes = tuple(axes)
        self.keys = []
        rank = cells[0]
        for axis, index in zip(axes[1:], cells[1:], strict=True):
            key = rank * len(axis.sample) + index
            keys, rank = torch.unique(key, return_inverse=True)
            self.keys.append(keys)
        rows = torch.arange(len(rank), device=rank.device)
        self.row_of_rank = rank.new_empty(len(keys)).scatter_(0, rank, rows)
        if merge:
            cells = [index[self.row_of_rank] for index in cells]
            self.row_of_rank = rows[: len(keys)].clone()
        self.cells = tuple(cells)
        self.sample = axes[0].sample[cells[0]]

    def find(self, sample: Tensor, cells: Sequence[Tensor]) -> Tensor:
        if not len(self.sample):
            return torch.zeros_like(sample)
        rank, found = cells[0], torch.ones_like(sample, dtype=torch.bool)
        for axis, index, keys in zip(self.axes[1:], cells[1:], self.keys, strict=True):
            key = rank * len(axis.sample) + index
            rank = torch.searchsorted(keys, key).clamp_(max=len(keys) - 1)
            found &= keys[rank] == key
        return torch.where(found, self.row_of_rank[rank], len(self.sample))


def _projected(space: _Space, *keep: int) -> _Space:
    """The space of a sum over all axes but `keep`."""
    return _part(space, keep, torch.ones_like(space.sample, dtype=torch.bool))


def _on_diagonal(space: _Space, first: int, second: int) -> _Space:
    """The space of the diagonal of two axes, which takes the place of the first."""
    keep = [axis for axis in range(len(space.axes)) if axis != second]
    return _part(space, keep, space.cells[first] == space.cells[second])


def _part(space: _Space, keep: Sequence[int], chosen: Tensor) -> _Space:
    """The chosen rows, by their indices at `keep`. Order 1 has every cell."""
    rows = chosen.nonzero().squeeze(1)
    axes = [space.axes[axis] for axis in keep]
    cells = [space.cells[axis][rows] for axis in keep]
    part: _Space
    if len(keep) > 1:
        part = _ListedCells(axes, cells, merge=True)
    else:
        part = _AllCells(axes, space.axes[0].sizes)
    covers = torch.ones_like(rows) if space.covers is None else space.covers[rows]
    index = part.find(space.sample[rows], cells)
    part.covers = torch.zeros_like(part.sample).index_add_(0, index, covers)
    return part


def _with_mirror_images(space: _Space) -> _Space:
    """The space that a symmetric output is averaged over."""
    cells = [torch.cat(index) for index in zip(*_mirror_images(space), strict=True)]
    return _ListedCells(space.axes, cells, merge=True)
