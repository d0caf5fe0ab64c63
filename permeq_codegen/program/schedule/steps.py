"""The schedule representation. Each tensor in it is named by a Pattern."""

from dataclasses import dataclass
from typing import NamedTuple

from ...core import Labels, Op, Pattern, letters
from ..tree import Link


class Operand(NamedTuple):
    """A reduced input, with its axes permuted into the output's order."""

    pattern: Pattern
    pairing: Labels


@dataclass(frozen=True)
class Mix:
    """One multiply: the operands of `ops`, side by side, times their weights.

    The ops share an output pattern and are weight[start:stop]. Its rows number
    batch * n ** kappa.
    """

    ops: tuple[Op, ...]
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.ops)

    @property
    def target(self) -> Pattern:
        return self.ops[0].output_pattern

    @property
    def kappa(self) -> int:
        return self.target.order

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(Operand(op.input_pattern, op.pairing) for op in self.ops)

    @property
    def reads_x(self) -> bool:
        """Whether it multiplies x itself. Such a mix has one op and permutes its
        result instead, so that no permuted copy of x is made or kept."""
        return self.kappa == self.ops[0].k1


@dataclass(frozen=True)
class Schedule:
    """Every step of a layer, in the order in which they run."""

    k1: int
    k2: int
    ops: tuple[Op, ...]
    biases: tuple[Labels, ...]
    reduce: tuple[Link, ...]
    mix: tuple[Mix, ...]
    broadcast: tuple[Link, ...]
    symmetrise: bool

    @property
    def stacks(self) -> tuple[tuple[Operand, ...], ...]:
        """The distinct lists of operands. Mixes with the same list share a tensor."""
        return tuple(dict.fromkeys(mix.operands for mix in self.mix if not mix.reads_x))


def input_name(pattern: Pattern) -> str:
    """x, x_aa (the diagonal) or x_ab_sum_a."""
    return _name("x", "sum", pattern)


def output_name(pattern: Pattern) -> str:
    """y, y_aa (for the diagonal) or y_ab_along_a (to be repeated along a)."""
    return _name("y", "along", pattern)


def _name(tensor: str, verb: str, pattern: Pattern) -> str:
    if pattern.order == len(pattern.labels):
        return tensor
    name = f"{tensor}_{letters(pattern.labels)}"
    return f"{name}_{verb}_{letters(pattern.dropped)}" if pattern.dropped else name
