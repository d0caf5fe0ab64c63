"""Ops: one for each set partition of a layer's output and input axes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, total_ordering
from itertools import permutations, product

from .partitions import Labels, block_count, blocks, letters, relabel
from .patterns import Pattern, patterns


class Role(StrEnum):
    SUMMATION = "summation"
    TRANSFER = "transfer"
    BROADCAST = "broadcast"


@total_ordering
@dataclass(frozen=True)
class Op:
    """An op, as the letters of its name: ab->cb is Op((0, 1), (2, 1)).

    Ops sort in weight order: by kappa, output pattern, pairing, input pattern.
    Variables are numbered as in the paper: from 1, outputs first.
    """

    inputs: Labels
    outputs: Labels

    @classmethod
    def of(cls, inputs: Sequence[Hashable], outputs: Sequence[Hashable]) -> "Op":
        """The op whose axes carry these symbols: Op.of("ij", "ji")."""
        labels = relabel([*inputs, *outputs])
        return cls(labels[: len(inputs)], labels[len(inputs) :])

    @classmethod
    def joining(cls, source: Pattern, pairing: Labels, target: Pattern) -> "Op":
        """The op with this input pattern, pairing and output pattern."""
        fed = {b: source.kept[a] for b, a in zip(target.kept, pairing, strict=True)}
        return cls.of(source.labels, [fed.get(b, -1 - b) for b in target.labels])

    @property
    def k1(self) -> int:
        return len(self.inputs)

    @property
    def k2(self) -> int:
        return len(self.outputs)

    @cached_property
    def name(self) -> str:
        return f"{letters(self.inputs)}->{letters(self.outputs)}"

    @property
    def function_name(self) -> str:
        """The name of its function in a generated file."""
        left, right = self.name.split("->")
        return f"{left or 'scalar'}_to_{right or 'scalar'}"

    @cached_property
    def labels(self) -> Labels:
        """The partition in the paper's axis order: outputs, then inputs."""
        return relabel(self.outputs + self.inputs)

    @property
    def partition(self) -> tuple[tuple[int, ...], ...]:
        """Each variable's axes: outputs are 1..k2, inputs k2+1..k2+k1."""
        return blocks(self.labels)

    @property
    def output_variables(self) -> tuple[int, ...]:
        return tuple(label + 1 for label in self.labels[: self.k2])

    @property
    def input_variables(self) -> tuple[int, ...]:
        return tuple(label + 1 for label in self.labels[self.k2 :])

    @cached_property
    def roles(self) -> dict[int, Role]:
        roles = dict.fromkeys(self.output_variables, Role.BROADCAST)
        for variable in dict.fromkeys(self.input_variables):
            roles[variable] = Role.TRANSFER if variable in roles else Role.SUMMATION
        return roles

    def variables(self, role: Role) -> tuple[int, ...]:
        return tuple(v for v in self.roles if self.roles[v] is role)

    @property
    def summation(self) -> tuple[int, ...]:
        return self.variables(Role.SUMMATION)

    @property
    def transfer(self) -> tuple[int, ...]:
        return self.variables(Role.TRANSFER)

    @property
    def broadcast(self) -> tuple[int, ...]:
        return self.variables(Role.BROADCAST)

    @property
    def kappa(self) -> int:
        """The number of transfer variables."""
        return self.input_pattern.order

    @cached_property
    def input_pattern(self) -> Pattern:
        return Pattern(self.inputs, tuple(sorted({*self.inputs} & {*self.outputs})))

    @cached_property
    def output_pattern(self) -> Pattern:
        read = block_count(self.inputs)
        distinct = dict.fromkeys(self.outputs)
        kept = tuple(block for block, label in enumerate(distinct) if label < read)
        return Pattern(relabel(self.outputs), kept)

    @cached_property
    def pairing(self) -> Labels:
        """For each kept block of the output, which kept input block feeds it."""
        kept = self.input_pattern.kept
        return tuple(kept.index(v) for v in dict.fromkeys(self.outputs) if v in kept)

    @cached_property
    def sort_key(self) -> tuple[int, Pattern, Labels, Pattern]:
        return self.kappa, self.output_pattern, self.pairing, self.input_pattern

    @property
    def partition_text(self) -> str:
        """For example "{1}, {2, 4}, {3}"."""
        shown = ("{" + ", ".join(map(str, block)) + "}" for block in self.partition)
        return ", ".join(shown) or "{}"

    @property
    def pattern_text(self) -> str:
        """For example "(i1, i2 | i3, i2)"."""
        sides = map(variable_list, (self.output_variables, self.input_variables))
        return "(" + " | ".join(sides).strip() + ")"

    def unequal(self, sets: Sequence[str] = ()) -> tuple[tuple[int, ...], ...]:
        """The groups of variables that differ in the orbit basis: those of one set.

        `sets` has the index set of each axis, inputs first. Without it there is one.
        """
        variables = self.input_variables + self.output_variables
        set_of = dict(zip(variables, sets, strict=False))
        groups = blocks(relabel(map(set_of.get, self.roles)))
        return tuple(group for group in groups if group[1:])

    def update_text(self, distinct: bool = False, sets: Sequence[str] = ()) -> str:
        """For example "y[i1, i2] <- sum over i3 of x[i3, i2]"."""
        text = self.formula("y", [("x", self.input_variables)])
        for group in self.unequal(sets) if distinct else ():
            text += f", with {variable_list(group)} distinct"
        return text

    def formula(self, target: str, factors: Iterable[tuple[str, Sequence[int]]]) -> str:
        """The update of `target` by the product of these names with their variables."""
        written, *read = (
            f"{name}[{variable_list(variables)}]" if variables else name
            for name, variables in [(target, self.output_variables), *factors]
        )
        total = f"sum over {variable_list(self.summation)} of " * bool(self.summation)
        return f"{written} <- {total}{' * '.join(read)}"

    def __lt__(self, other: "Op") -> bool:
        return self.sort_key < other.sort_key

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


def variable_list(variables: Sequence[int]) -> str:
    """(1, 3) as "i1, i3"."""
    return ", ".join(f"i{variable}" for variable in variables)


def all_ops(k1: int, k2: int, max_transfer: int | None = None) -> tuple[Op, ...]:
    """The B(k1 + k2) ops, or those with few transfer variables, in weight order."""
    return tuple(
        Op.joining(source, pairing, target)
        for kappa in kappas(k1, k2, max_transfer)
        for target, pairing, source in product(
            patterns(k2, kappa), permutations(range(kappa)), patterns(k1, kappa)
        )
    )


def kappas(k1: int, k2: int, max_transfer: int | None = None) -> range:
    """The numbers of transfer variables that a layer's ops can have."""
    if min(k1, k2) < 0:
        raise ValueError(f"an order cannot be negative, got {k1} and {k2}")
    return range(min(k1, k2, k1 if max_transfer is None else max_transfer) + 1)
