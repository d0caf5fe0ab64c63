"""The Packing of a sparse file, less the list of its maps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .checks import _by_name, _read_cells, _refuse_repeats
from .listed import _ListedCells
from .packed import _PackedBatch
from .spaces import _Space

_SparseSelf = TypeVar("_SparseSelf", bound="_SparseBatch")


class _SparseBatch(_PackedBatch):
    """A batch whose tensors of order 2 and more are held at listed cells."""

    storage = "sparse"
    # The axes of each such tensor. An unnamed tensor has the name "".
    listed_inputs: ClassVar[dict[str, tuple[str, ...]]]
    listed_outputs: ClassVar[dict[str, tuple[str, ...]]]

    @torch.inference_mode(False)
    def __init__(self, sizes: Any, cells: Any = None, out_cells: Any = None) -> None:
        cells = _cells_by_name(cells, self.listed_inputs, "cells")
        out_cells = _cells_by_name(out_cells, self.listed_outputs, "out_cells")
        given = [*cells.values(), *out_cells.values()]
        devices = (each.device for each in given if isinstance(each, Tensor))
        self._read_sizes(sizes, next(devices, None))
        self.inputs = {
            name: self._list(cells, name, sets, "cells")
            for name, sets in self.listed_inputs.items()
        }
        self.outputs = {
            name: (
                self.inputs[name]
                if name not in out_cells and self.listed_inputs.get(name) == sets
                else self._list(out_cells, name, sets, "out_cells")
            )
            for name, sets in self.listed_outputs.items()
        }
        self._build()

    @classmethod
    def suits(cls, other: Any) -> bool:
        sides = cls.listed_inputs, cls.listed_outputs
        return super().suits(other) and sides == (
            other.listed_inputs,
            other.listed_outputs,
        )

    def to(self: _SparseSelf, device: torch.device | str) -> _SparseSelf:
        """The same batch, with its index tensors built on `device`."""
        cells, out_cells = (
            {
                name: torch.stack(space.cells).to(device)
                for name, space in spaces.items()
                if spaces is self.inputs or space is not self.inputs.get(name)
            }
            for spaces in (self.inputs, self.outputs)
        )
        sizes = {name: n.to(device) for name, n in self.sizes.items()}
        return type(self)(sizes, cells, out_cells)

    def _list(
        self, given: Mapping[str, Any], name: str, sets: tuple[str, ...], what: str
    ) -> _Space:
        what += f"[{name!r}]" if name else ""
        if name not in given:
            raise ValueError(
                f"{what} is missing: a sparse tensor with the axes {list(sets)} "
                f"needs its cells, as [{len(sets)}, count]."
            )
        axes = [self._entities[each] for each in sets]
        cells = _read_cells(given[name], axes, what)
        space = _ListedCells(axes, cells)
        if len(space.row_of_rank) < len(space.sample):
            _refuse_repeats(cells, space.find(space.sample, cells), what)
        return space


def _cells_by_name(given: Any, listed: Mapping[str, Any], what: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not listed and not isinstance(given, Mapping):
        raise ValueError(f"{what} must be None: that side has no axes to list.")
    if "" in listed and not isinstance(given, Mapping):
        return {"": given}
    if "" in listed and any(given):
        raise ValueError(f"{what} must be one tensor, not a dict: its side is unnamed.")
    named = _by_name(given, list(listed), what)
    return {name: cells for name, cells in named.items() if cells is not None}


def _sharing() -> Callable[..., Any]:
    """once(make, *arguments), by which inputs and outputs on the same cells share."""
    return functools.cache(lambda make, *arguments: make(*arguments))
