"""A Packing as the schedule sees it, with the layer's aggregation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..pytorch.entities import _IndexSet
from .bags import _takes_bags
from .fans import _add_products, _sum_spread
from .maps import _Map
from .packed import _check_rows, _PackedBatch
from .spaces import _Space


class _Cells(NamedTuple):
    """Moves rows along the Packing's maps. `reference_n` is by index set."""

    packing: _PackedBatch
    aggregation: str
    reference_n: Mapping[str, float | None]

    def gather(self, x: Tensor, key: str) -> Tensor:
        """Each cell on the left of the key reads the one on its right."""
        return self.map(key).gather(x)

    def scatter(self, x: Tensor, key: str) -> Tensor:
        """Each cell on the left of the key is added to the one on its right."""
        return self.map(key).scatter(x)

    def pool(self, x: Tensor, key: str) -> Tensor:
        """The same, with the layer's aggregation."""
        return self.map(key).pool(x, self.aggregation, self.reference_n)

    def collect(self, x: Tensor, *keys: str) -> list[Tensor]:
        """A pool for each key that drops an index, and a gather for each diagonal."""
        maps = list(map(self.map, keys))
        if self.aggregation == "max" or not self._has_fan(keys, x):
            return [
                self.pool(x, key) if along.summed else along.gather(x)
                for key, along in zip(keys, maps, strict=True)
            ]
        return [
            along.divided(part, self.aggregation, self.reference_n)
            for along, part in zip(
                maps, self.packing.fans[keys].collect(x), strict=True
            )
        ]

    def spread(self, parts: dict[str, Tensor]) -> Tensor:
        """The sum of the parts, each repeated or put on a diagonal by its key."""
        if self._has_fan(tuple(parts), *parts.values()):
            return self.packing.fans[tuple(parts)].spread(*parts.values())
        return _sum_spread(list(map(self.map, parts)), list(parts.values()))

    def add_products(self, y: Tensor, x: Tensor, weights: dict[str, Tensor]) -> Tensor:
        """y plus gather(x @ weight, key) for each key. It may overwrite y."""
        maps = list(map(self.map, weights))
        if _takes_bags(y, x, *weights.values()):
            return _add_products(y, x, maps, *weights.values())
        for key, weight in weights.items():
            y = y + self.gather(x @ weight, key)
        return y

    def _has_fan(self, keys: tuple[str, ...], *tensors: Tensor) -> bool:
        return _takes_bags(*tensors) and keys in self.packing.fans

    def map(self, key: str) -> _Map:
        if key not in self.packing.maps:
            raise ValueError(
                f"This Packing does not fit the layer: it lacks the map {key!r}. "
                "Build it with the Packing of the layer's own file."
            )
        return self.packing.maps[key]


def _check_packing(layer: str, packing: object, kind: type[_PackedBatch]) -> None:
    if type(packing) is not kind and not kind.suits(packing):
        got = type(packing).__name__
        raise ValueError(
            f"{layer} expects the Packing of its own {kind.storage} file, got "
            + ("one that does not fit it." if got == "Packing" else f"{got}.")
        )


def _check_input(what: str, x: object, space: _Space, channels: int) -> None:
    if not isinstance(x, Tensor):
        raise ValueError(f"{what} must be a tensor, got {type(x).__name__}.")
    cause = "the Packing's sizes" if space.complete else "the Packing's cells"
    _check_rows(what, x, space.sample.shape[0], cause)
    if x.shape[1] != channels:
        raise ValueError(f"{what} must have {channels} channels, got {list(x.shape)}.")
    if x.device != space.sample.device:
        raise ValueError(
            f"{what} is on {x.device}, but the Packing on {space.sample.device}: "
            "use packing.to(device)."
        )


def _for_each_sample(row: Tensor, cells: _Cells) -> Tensor:
    return row.repeat(cells.packing.sizes[cells.packing.index_sets[0]].shape[0], 1)


def _columns(space: _Space) -> list[Tensor]:
    """Each axis's index, as [cells, 1]."""
    return [index.unsqueeze(1) for index in space.cells]


def _sample_growth(exponent: Tensor, cells: _Cells, typical_n: float) -> Tensor:
    """(n / typical_n) ** exponent as [samples, ops, in], with each sample's own n."""
    wide = torch.promote_types(exponent.dtype, torch.float32)
    log_ratio = (cells.packing.sizes["n"].to(wide).clamp(min=1) / typical_n).log()
    return (log_ratio[:, None, None] * exponent).exp().to(exponent.dtype)


def _index_set(cells: _Cells, name: str, *axes: str) -> _IndexSet:
    """An index set as the rows of a packed tensor see it: each row is a sample."""
    sizes = None  # in the place of the mask, of which only the sum is read
    if cells.aggregation == "mean":
        sizes = cells.packing.sizes[name][cells.packing.space(*axes).sample, None]
    return _IndexSet(0, sizes, cells.aggregation, cells.reference_n.get(name))
