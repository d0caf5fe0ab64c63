"""Maps between spaces. Every step that moves cells runs along one."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from .bags import _Bags, _linear, _Singles, _takes_bags
from .spaces import _Space


class _Map:
    """Sends each cell of `source` to the cell of `target` with its indices at `axes`.

    A gather along it is a diagonal, a permutation or a repeat. A scatter is the
    adjoint: a sum, or a write to a diagonal. A cell that is not stored reads as 0.
    """

    def __init__(self, source: _Space, target: _Space, *axes: int) -> None:
        self.source, self.target = source, target
        self.summed = [own.name for i, own in enumerate(source.axes) if i not in axes]
        self.is_identity = source is target and axes == tuple(range(len(axes)))
        if self.is_identity:
            return
        self.index = target.find(source.sample, [source.cells[axis] for axis in axes])
        rows = len(target.sample)
        counts = torch.bincount(self.index, minlength=rows)[:rows]
        if self.index.is_cpu:
            self._fill_bags(counts)
        if self.summed:
            if source.covers is not None:
                counts = counts.zero_().index_add_(0, self.index, source.covers)
            self.covered = counts.unsqueeze(1)

    def _fill_bags(self, counts: Tensor) -> None:
        found = self.index < len(counts)
        index = self.index.int()
        stored = index if found.all() else index.masked_select(found)
        self.gathering = _Singles(stored, found)
        rows = torch.arange(len(index), dtype=index.dtype, device=index.device)
        if self.summed:
            in_order = (index[:-1] <= index[1:]).all()  # as in a sum over the last axes
            members = rows if in_order else index.argsort(stable=True)
            self.scattering = _Bags(members, counts)
        else:  # one to one, so its inverse needs no sort
            inverse = index.new_empty(len(counts) + 1)
            inverse.scatter_(0, self.index, rows)
            reached = counts > 0
            self.scattering = _Singles(inverse[:-1].masked_select(reached), reached)

    def gather(self, x: Tensor) -> Tensor:
        """[target rows, channels] -> [source rows, channels]."""
        if self.is_identity:
            return x
        if _takes_bags(x):
            y: Tensor = _linear(self.gathering.sums, self.scatter, x)
            return y
        if not self.target.complete:
            x = nn.functional.pad(x, (0, 0, 0, 1))
        return x.index_select(0, self.index)

    def scatter(self, x: Tensor) -> Tensor:
        """[source rows, channels] -> [target rows, channels], by summing."""
        if self.is_identity:
            return x
        if _takes_bags(x):
            y: Tensor = _linear(self.scattering.sums, self.gather, x)
            return y
        rows = self.target.sample.shape[0]
        zeros = x.new_zeros(rows if self.target.complete else rows + 1, x.shape[1])
        return zeros.index_add(0, self.index, x)[:rows]

    def pool(
        self, x: Tensor, aggregation: str, reference_n: Mapping[str, float | None]
    ) -> Tensor:
        """A scatter that takes the mean, sum or max of the stored cells: 0 of none."""
        covers = self.source.covers
        if aggregation == "max":
            if covers is not None:
                x = x.masked_fill(covers.unsqueeze(1) == 0, -torch.inf)
            lowest = x.new_full((self.covered.shape[0], x.shape[1]), -torch.inf)
            index = self.index.unsqueeze(1).expand_as(x)
            highest = lowest.scatter_reduce(0, index, x, "amax")
            return highest.masked_fill(self.covered == 0, 0)
        # Summing in half precision could overflow where the mean would not.
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        if aggregation == "mean" and covers is not None:
            wide = wide * covers.unsqueeze(1)  # x holds means, of unequal counts
        return self.divided(self.scatter(wide), aggregation, reference_n).to(x.dtype)

    def divided(
        self, total: Tensor, aggregation: str, reference_n: Mapping[str, float | None]
    ) -> Tensor:
        if aggregation == "mean" and self.summed:
            return total / self.covered.clamp(min=1)
        for name in self.summed:
            if (divisor := reference_n.get(name)) is not None:
                total = total / divisor
        return total
