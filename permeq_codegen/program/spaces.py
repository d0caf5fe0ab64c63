"""Tensors as [cells, channels]: the spaces of their rows, and the maps between."""

from dataclasses import dataclass
from typing import Literal

from ..core import Labels, TensorSpec
from ..core.signature import Sets


@dataclass(frozen=True)
class Space:
    """Every cell over `sets`. Those of the subclasses are sparse, and have a name."""

    sets: Sets
    name: str = ""

    @property
    def rows(self) -> "Space":
        """Below order 2 every cell has a row, whether or not a stored one fills it."""
        return self if len(self.sets) > 1 else Space(self.sets)


@dataclass(frozen=True, kw_only=True)
class Listed(Space):
    """The cells that the user gives for a tensor."""

    side: Literal["inputs", "outputs"]
    tensor: TensorSpec


@dataclass(frozen=True, kw_only=True)
class Derived(Space):
    """What is left of the cells `of` another space, or what symmetry adds to them.

    "projected" keeps `axes`, and "on_diagonal" ties the second of them to the first.
    """

    how: Literal["projected", "on_diagonal", "with_mirror_images"]
    of: Space
    axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Map:
    """Sends a cell of `source` to the cell of `target` with its indices at `axes`."""

    source: Space
    target: Space
    axes: Labels

    @property
    def is_identity(self) -> bool:
        return self.source == self.target and self.axes == tuple(range(len(self.axes)))

    @property
    def order(self) -> tuple[int, ...]:
        """A sort key that inputs and outputs share, and with it their index tensors."""
        return len(self.source.sets), *self.axes
