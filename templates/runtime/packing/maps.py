"""Maps between spaces. Every step that moves cells runs along one."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..tuned.eager import _is_plain_eager
from .bags import _Bags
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
        self.gathering = self.scattering = None
        if self.index.device.type == "cpu":
            found = self.index < rows
            order = self.index.int().argsort(stable=True)
            self.gathering = _Bags(self.index[found], found.long())
            self.scattering = _Bags(order[: int(found.sum())], counts)
        if self.summed:
            if source.covers is not None:
                counts = counts.zero_().index_add_(0, self.index, source.covers)
            self.covered = counts.unsqueeze(1)

    def gather(self, x: Tensor) -> Tensor:
        """[target rows, channels] -> [source rows, channels]."""
        if self.is_identity:
            return x
        if self.gathering is not None and _is_plain_eager(x):
            return self.gathering.apply(x, adjoint=self.scatter)
        if not self.target.complete:
            x = nn.functional.pad(x, (0, 0, 0, 1))
        return x.index_select(0, self.index)

    def scatter(self, x: Tensor) -> Tensor:
        """[source rows, channels] -> [target rows, channels], by summing."""
        if self.scattering is not None and _is_plain_eager(x):
            return self.scattering.apply(x, adjoint=self.gather)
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
        if aggregation == "sum":
            total = self.scatter(wide)
            for name in self.summed:
                if (divisor := reference_n.get(name)) is not None:
                    total = total / divisor
            return total.to(x.dtype)
        if covers is not None:  # x holds means, of unequal numbers of cells
            wide = wide * covers.unsqueeze(1)
        return (self.scatter(wide) / self.covered.clamp(min=1)).to(x.dtype)
