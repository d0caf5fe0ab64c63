"""What packed and sparse formulas share: their tensors are [rows, channels]."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..packing.cells import _Cells, _Spaces
from ..packing.indices import _Indices
from .arguments import _common_dtype
from .function import _Formula, _is_exporting


class _RowFormula(_Formula):
    """Its last arguments are `_layout`'s. `sets` has each variable's index set."""

    sets: Mapping[str, str]

    def __call__(self, shape: list[int], heads: int, *x: Tensor) -> Any:
        if _is_exporting():
            return self.at_once(shape, heads, x).expand(shape)  # one head may serve all
        return super().__call__(shape, heads, *x)

    def at_once(self, shape: list[int], heads: int, x: Sequence[Tensor]) -> Tensor:
        """The result, by ops that an exporter knows."""
        raise NotImplementedError

    def run(self, x: list[Tensor], y: list[Tensor], heads: int, wanted: Any) -> None:
        if y[1].dim() == 2:
            return super().run(x, y, heads, wanted)
        for at in range(len(y[1])):  # under vmap
            self.run(_one_of_batch(x, at), _one_of_batch(y, at), heads, wanted)


def _one_of_batch(tensors: list[Tensor], at: int) -> list[Tensor]:
    """One of vmap's batch. What was saved has no such axis where it is empty."""
    saved, *others = tensors
    return [saved[at] if saved.numel() else saved, *[t[at] for t in others]]


def _layout(cells: _Spaces, *names: str) -> list[Tensor]:
    """The sizes of each set, such as "[n]", and the cells of each listed tensor."""
    sizes = cells.indices.sizes
    return [sizes[x[1:-1]] if x[0] == "[" else cells.space(x).listed for x in names]


def _indices_of(names: Sequence[str], sizes: Sequence[Tensor]) -> _Indices:
    """Those that the Packing keeps, unless a traced graph has made the sizes."""
    given = dict(zip(names, sizes, strict=False))
    first = sizes[0] if sizes[0]._base is None else sizes[0]._base
    kept: _Indices | None = getattr(first, "_batch_indices", None)
    return (kept or _Indices(given, {})).for_call()


class _RowBatch(_Spaces):
    """The tensors of a call, checked against the spaces that `spaces` names."""

    kind: Any  # the file's Packing

    def __init__(
        self, packing: Any, spaces: Mapping[str, str], *x: Tensor, exact: bool = False
    ) -> None:
        super().__init__(packing, self.kind)
        for (name, space), t in zip(spaces.items(), x, strict=True):
            channels = t.shape[-1] if torch.is_tensor(t) and t.dim() else 0
            self.check(name, t, space, channels)
        self.dtype, self.device = _common_dtype(x), self.indices.device
        if self.dtype == torch.long and not exact:
            self.dtype = torch.get_default_dtype()
        self.operands = [t.to(self.dtype) for t in x]

    def counts(self, space: str, *sets: str) -> Tensor:
        """[rows, 1]: the product of these sets' sizes, in each row's sample."""
        counts = self.indices.per_sample(sets)
        return counts.index_select(0, self.space(space).sample)[:, None]


class _MovingBatch(_RowBatch, _Cells):
    """For formulas that read or write a diagonal, or repeat their result."""

    def is_stored(self, key: str) -> Tensor:
        """[rows, 1]: whether each cell on the left of the key has one on its right."""
        along = self.map(key)
        return along.index()[:, None] < along.target.rows
