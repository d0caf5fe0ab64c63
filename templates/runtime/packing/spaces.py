"""Spaces: which cell each row of a [cells, channels] tensor holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from torch import Tensor

from .indices import _Axes, _Indices, _runs


class _Space:
    """The rows of a tensor: row r is the cell (cells[0][r], cells[1][r], ...)."""

    indices: _Indices
    axes: _Axes
    key: Hashable  # the same for spaces with the same rows
    complete: bool  # whether every cell has a row
    count_covered: Callable[[], Tensor] | None = None

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def sample(self) -> Tensor:
        raise NotImplementedError

    @property
    def cells(self) -> tuple[Tensor, ...]:
        raise NotImplementedError

    @property
    def listed(self) -> Tensor:
        """[order, rows]: its cells, or an empty tensor where it has them all."""
        return self.indices.cached("no cells", lambda: self.indices.arange(0))

    @property
    def covers(self) -> Tensor | None:
        """The number of stored cells behind each row, unless all have the same."""
        if self.count_covered is None:
            return None
        return self.indices.cached(("covers", self.key), self.count_covered, sorts=True)

    def find(self, sample: Tensor, cells: Sequence[Tensor]) -> Tensor:
        """The row of each cell, or one past the last row where it has none."""
        raise NotImplementedError


class _AllCells(_Space):
    """Every cell: each sample's in row-major order, sample after sample."""

    complete = True

    def __init__(self, indices: _Indices, axes: Sequence[str]) -> None:
        self.indices, self.axes = indices, tuple(axes)
        self.key = self.axes

    @property
    def rows(self) -> int:
        return self.indices.count(self.axes)

    @property
    def sample(self) -> Tensor:
        return self.indices.cached(("cells", self.axes), self._listed)[0]

    @property
    def cells(self) -> tuple[Tensor, ...]:
        return self.indices.cached(("cells", self.axes), self._listed)[1:]

    def _listed(self) -> tuple[Tensor, ...]:
        """Each row of the order below becomes one for each entity of its sample."""
        indices = self.indices
        if not self.axes:
            return (indices.arange(self.rows),)
        below, name = _AllCells(indices, self.axes[:-1]), self.axes[-1]
        sizes = indices.sizes[name].index_select(0, below.sample)
        first = indices.starts(name).index_select(0, below.sample)
        row, entity = _runs(sizes, self.rows, first)
        kept = [index.index_select(0, row) for index in (below.sample, *below.cells)]
        return (*kept, entity)

    def find(self, sample: Tensor, cells: Sequence[Tensor]) -> Tensor:
        if len(cells) < 2:
            return cells[0] if cells else sample
        indices = self.indices
        place, first = cells[0], indices.starts(self.axes[0])  # of a sample's first
        for name, index in zip(self.axes[1:], cells[1:], strict=True):
            place = index + place * indices.sizes[name].index_select(0, sample)
            first = indices.starts(name) + first * indices.sizes[name]
        return place + (indices.starts(*self.axes) - first).index_select(0, sample)


def _mirror_images(space: _Space) -> Iterator[list[Tensor]]:
    """The cells, under each permutation of axes that have the same index set."""
    for order in itertools.permutations(range(len(space.axes))):
        if tuple(space.axes[axis] for axis in order) == space.axes:
            yield [space.cells[axis] for axis in order]
