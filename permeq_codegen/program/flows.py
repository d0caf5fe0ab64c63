"""A schedule as flows: target[indices] += a product of cells, as in an einsum.

Every step is one flow or a few, and a flow's adjoint is the same flow with the
target and one factor exchanged. This is the form in which loops are fused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from ..core.signature import Sets

Variables = tuple[int, ...]


class Role(Enum):
    LOCAL = auto()
    GIVEN = auto()  # an input or an output, or the gradient of one
    BIAS = auto()  # rows, the same for every sample
    GROWTH = auto()  # rows for each sample


@dataclass(frozen=True)
class Array:
    name: str
    sets: Sets
    channels: str
    role: Role = Role.LOCAL
    rows: int = 0

    @property
    def gradient(self) -> "Array":
        return replace(self, name=f"d_{self.name}")

    @property
    def whole(self) -> "Cell":
        return Cell(self, tuple(range(len(self.sets))))


@dataclass(frozen=True)
class Cell:
    """array[index], with a loop variable for each axis."""

    array: Array
    index: Variables = ()
    row: int | None = None

    @property
    def gradient(self) -> "Cell":
        return replace(self, array=self.array.gradient)

    def renamed(self, names: Mapping[int, int]) -> "Cell":
        return replace(self, index=tuple(names[v] for v in self.index))


class Matrix(NamedTuple):
    """One op's weights, by their names in the schedule and in the state dict."""

    weight: str
    parameter: str
    row: int
    op: str


@dataclass(frozen=True)
class Product:
    """The factors times the aggregation's scale for each set, where `equal` holds."""

    factors: tuple[Cell, ...]
    scales: Sets = ()
    equal: tuple[tuple[int, int], ...] = ()

    def renamed(self, names: Mapping[int, int]) -> "Product":
        factors = tuple(cell.renamed(names) for cell in self.factors)
        pairs = ((names[a], names[b]) for a, b in self.equal)
        return Product(factors, self.scales, tuple(p for p in pairs if p[0] != p[1]))

    @property
    def variable_sets(self) -> dict[int, str]:
        return {
            variable: name
            for cell in self.factors
            for variable, name in zip(cell.index, cell.array.sets, strict=True)
        }


@dataclass(frozen=True)
class Flow:
    """target += factors (@ matrix), summed over the variables that target lacks."""

    target: Cell
    factors: tuple[Cell, ...]
    scales: Sets = ()
    matrix: Matrix | None = None

    def adjoints(self) -> Iterator["Flow"]:
        for at, factor in enumerate(self.factors):
            others = self.factors[:at] + self.factors[at + 1 :]
            yield Flow(factor.gradient, (self.target.gradient, *others), self.scales)

    def at_target(self) -> Product:
        """With the target's axes as variables 0, 1, ..., and the summed ones next."""
        index = self.target.index
        names = {variable: index.index(variable) for variable in index}
        read = (v for cell in self.factors for v in cell.index if v not in index)
        names |= {v: at for at, v in enumerate(dict.fromkeys(read), len(index))}
        equal = [(names[v], axis) for axis, v in enumerate(index) if names[v] != axis]
        factors = tuple(cell.renamed(names) for cell in self.factors)
        return Product(factors, self.scales, tuple(equal))
