"""The Packing of a packed file, less the list of its maps."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .checks import _by_name, _read_cells, _read_sizes, _refuse_repeats
from .fans import _Fan
from .maps import _Map
from .spaces import _AllCells, _runs, _Space

_Self = TypeVar("_Self", bound="_PackedBatch")


class _PackedBatch:
    """What a Packing does, whichever layers it serves.

    In the conversions, `axes` is the tensor's order or, where there are several index
    sets, the set of each axis. `mask` places the real entities, by default in front.
    """

    storage: ClassVar[str] = "packed"
    index_sets: ClassVar[tuple[str, ...]]
    together: ClassVar[Sequence[tuple[str, ...]]] = ()  # maps that run in one pass

    @torch.inference_mode(False)  # so that it can serve training too
    def __init__(self, sizes: Any) -> None:
        self._read_sizes(sizes, None)
        self._build()

    def _read_sizes(self, sizes: Any, device: torch.device | None) -> None:
        self._entities = _read_sizes(sizes, self.index_sets, device)
        self.sizes = {name: each.sizes for name, each in self._entities.items()}
        self.device = self.sizes[self.index_sets[0]].device
        self._spaces: dict[tuple[str, ...], _Space] = {}

    def _build(self) -> None:
        self.maps = self._link()
        fan = functools.cache(_Fan)
        self.fans = {
            keys: fan(*(self.maps[key] for key in keys))
            for keys in (self.together if self.device.type == "cpu" else ())
        }

    def _link(self) -> dict[str, _Map]:
        raise NotImplementedError

    @classmethod
    def suits(cls, other: Any) -> bool:
        """Whether a Packing, perhaps of another file, holds the same kind of batch."""
        own = getattr(other, "storage", None), getattr(other, "index_sets", None)
        return hasattr(other, "maps") and own == (cls.storage, cls.index_sets)

    def to(self: _Self, device: torch.device | str) -> _Self:
        """The same batch, with its index tensors built on `device`."""
        return type(self)({name: n.to(device) for name, n in self.sizes.items()})

    def space(self, *sets: str) -> _Space:
        """The rows of a packed tensor with these axes."""
        if sets not in self._spaces:
            axes = [self._entities[name] for name in sets]
            self._spaces[sets] = _AllCells(axes, self.sizes[self.index_sets[0]])
        return self._spaces[sets]

    def all_cells(self, axes: int | Sequence[str]) -> Tensor:
        """[order, count]: the cell that each row of a packed tensor holds."""
        space = self._space_of(axes)
        return torch.stack([space.sample, *space.cells])[1:]

    def padded_to_packed(
        self, x: Tensor, axes: int | Sequence[str], mask: Any = None
    ) -> Tensor:
        """[samples, n, ..., n, channels] -> [cells, channels]."""
        index, shape = self._in_padded(self._space_of(axes), mask)
        fits = x.dim() == len(shape) + 1 and len(x) == shape[0]
        if not fits or any(n < least for n, least in zip(x.shape, shape, strict=False)):
            raise ValueError(
                f"x must be {shape} or wider, then channels, got {list(x.shape)}."
            )
        return x[index]

    def packed_to_padded(
        self, x: Tensor, axes: int | Sequence[str], mask: Any = None
    ) -> Tensor:
        """[cells, channels] -> [samples, n, ..., n, channels], with 0 as padding."""
        space = self._space_of(axes)
        _check_rows("x", x, len(space.sample), "sizes")
        index, shape = self._in_padded(space, mask)
        return x.new_zeros(*shape, x.shape[1]).index_put(index, x)

    def sparse_to_packed(
        self, x: Tensor, axes: int | Sequence[str], cells: Tensor
    ) -> Tensor:
        """x at `cells`, and 0 at every other cell."""
        space = self._space_of(axes)
        rows = self._rows_of(space, cells)
        _check_rows("x", x, len(rows), "cells")
        return x.new_zeros(len(space.sample), x.shape[1]).index_copy(0, rows, x)

    def packed_to_sparse(
        self, x: Tensor, axes: int | Sequence[str], cells: Tensor
    ) -> Tensor:
        """The rows of x at `cells`."""
        space = self._space_of(axes)
        _check_rows("x", x, len(space.sample), "sizes")
        return x.index_select(0, self._rows_of(space, cells))

    def _space_of(self, axes: int | Sequence[str]) -> _Space:
        if isinstance(axes, int):
            if axes >= 0 and len(self.index_sets) == 1:
                return self.space(*self.index_sets * axes)
        elif all(name in self.index_sets for name in axes):
            return self.space(*axes)
        raise ValueError(
            f"axes must name the index set of each axis, from {self.index_sets}, "
            f"or be the order where there is one set. Got {axes!r}."
        )

    def _rows_of(self, space: _Space, given: Tensor) -> Tensor:
        if not space.axes:
            raise ValueError("A tensor of order 0 has no cells to list.")
        cells = _read_cells(given, space.axes, "cells")
        rows = space.find(space.axes[0].sample[cells[0]], cells)
        _refuse_repeats(cells, rows, "cells")
        return rows

    def _in_padded(
        self, space: _Space, mask: Any
    ) -> tuple[tuple[Tensor, ...], list[int]]:
        """Where each row lies in a padded tensor, and that tensor's leading shape."""
        if isinstance(mask, Tensor) and len(self.index_sets) == 1:
            mask = {self.index_sets[0]: mask}
        masks: Mapping[str, Tensor] = {}
        if mask is not None:
            masks = _by_name(mask, self.index_sets, "mask")
        index, shape = [space.sample], [len(self.space().sample)]
        for (name, sizes, _, _), entity in zip(space.axes, space.cells, strict=True):
            place, width = _runs(sizes)[1], max(sizes.tolist(), default=0)
            if name in masks:
                real = masks[name].bool()
                if real.dim() != 2 or not torch.equal(real.sum(1), sizes):
                    raise ValueError("mask must be [samples, n], and sum to sizes.")
                place, width = real.nonzero()[:, 1], real.shape[1]
            index.append(place[entity])
            shape.append(width)
        return tuple(index), shape


def _check_rows(what: str, x: Tensor, rows: int, cause: str) -> None:
    if x.dim() != 2 or x.shape[0] != rows:
        raise ValueError(
            f"{what} must be [cells, channels], with the {rows} rows that {cause} "
            f"give, got {list(x.shape)}."
        )
