"""Tensors as [cells, channels]: the spaces of their rows, and the steps between."""

from dataclasses import dataclass, replace
from typing import Literal

from ..core import Labels, TensorSpec
from ..core.signature import Sets
from .steps import Biases, Step, Type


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
    def larger(self) -> Space:
        return max(self.source, self.target, key=lambda space: len(space.sets))


@dataclass(frozen=True, eq=False)
class Along(Step):
    map: Map


class Gather(Along):
    """Each cell of the source reads its image: a diagonal, permutation or repeat."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=self.map.source.sets)


class Scatter(Along):
    """The adjoint of Gather. In a layer it writes to a diagonal."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=self.map.target.sets)


class Pool(Scatter):
    """A Scatter with the layer's aggregation in place of the sum."""


@dataclass(frozen=True, eq=False)
class BiasesAlong(Biases, Along):
    """The biases on each cell of the source."""


class ForEachSample(Step):
    """A row for each sample, of a value that has no batch."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], batched=True)


class Mean(Step):
    """The elementwise mean of its inputs."""


@dataclass(frozen=True, eq=False)
class Together(Step):
    """Steps along several maps, in one pass over the full-size tensor."""

    maps: tuple[Map, ...]


class Collect(Together):
    """The pools and diagonals of its input, which each Part picks one of."""


@dataclass(frozen=True, eq=False)
class Part(Step):
    index: int
    sets: Sets

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=self.sets)


class Spread(Together):
    """The sum of its inputs, each repeated or put on a diagonal."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=self.maps[0].larger.sets)


class AddProducts(Together):
    """y plus a Gather of x times each matrix, where the inputs are y, x, *matrices."""
