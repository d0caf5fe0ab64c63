"""Signatures: the tensors that a layer reads and writes, and their index sets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations, product

from .ops import Op
from .partitions import Labels, letters
from .patterns import bias_patterns
from .symmetry import Symmetry, representative, symmetric_counts, symmetric_ops

Sets = tuple[str, ...]
"""The index set of each axis."""


@dataclass(frozen=True)
class TensorSpec:
    """One tensor of a signature. An unnamed one has the name "".

    `stem` spells the name within longer identifiers, so that no two tensors' collide.
    """

    name: str
    sets: Sets
    stem: str = field(default="", compare=False)

    @property
    def order(self) -> int:
        return len(self.sets)

    def biases(self, symmetric: bool = False) -> tuple[Labels, ...]:
        """The cells that each bias covers, in the order of the parameter's rows."""
        first: dict[object, Labels] = {}
        for labels in bias_patterns(self.order):
            variables = set(zip(labels, self.sets, strict=True))
            if len(variables) == len(set(labels)):
                sizes = sorted((name, labels.count(v)) for v, name in variables)
                first.setdefault(tuple(sizes) if symmetric else labels, labels)
        return tuple(first.values())

    def __str__(self) -> str:
        return f"{self.name}[{','.join(self.sets)}]"


@dataclass(frozen=True)
class Pair:
    """An input tensor and an output tensor. Their ops share one weight parameter."""

    source: TensorSpec
    target: TensorSpec

    @property
    def is_named(self) -> bool:
        return bool(self.source.name or self.target.name)

    @property
    def key(self) -> str:
        """Such as "edge_to_node", or "" where both tensors are unnamed."""
        if not self.is_named:
            return ""
        return f"{self.source.name or 'x'}_to_{self.target.name or 'y'}"

    def parameter(self, kind: str = "weight") -> str:
        return f"{kind}_{self.key}" if self.key else kind

    @cached_property
    def sets(self) -> Sets:
        """The set of each axis in the order of an op's name: inputs, then outputs."""
        return self.source.sets + self.target.sets

    @cached_property
    def orders(self) -> dict[str, tuple[int, int]]:
        """How many input and output axes each index set has."""
        reads, writes = self.source.sets.count, self.target.sets.count
        return {name: (reads(name), writes(name)) for name in self.sets}

    @property
    def finest_op(self) -> Op:
        """The op in which every axis has a letter to itself."""
        return Op.of(range(self.source.order), range(-self.target.order, 0))

    def admits(self, op: Op) -> bool:
        """Whether each of the op's letters stays within one index set."""
        labels = op.inputs + op.outputs
        return len(set(zip(labels, self.sets, strict=True))) == len(set(labels))

    def counts(self, symmetric: Symmetry | None = None) -> tuple[int, ...]:
        """The number of ops for each kappa, found without listing them."""
        return _counts(tuple(sorted(self.orders.values())), symmetric)

    def ops(
        self, symmetric: Symmetry | None = None, max_transfer: int | None = None
    ) -> tuple[Op, ...]:
        """The ops in weight order: one for each choice of an op in every set."""
        orders = self.orders.values() or [(0, 0)]
        choices = [symmetric_ops(*ks, symmetric, max_transfer) for ks in orders]
        if len(choices) == 1:
            return choices[0]
        joined = (
            self.representative(self._joined(parts), symmetric)
            for parts in product(*choices)
            if max_transfer is None or sum(op.kappa for op in parts) <= max_transfer
        )
        return tuple(sorted(joined))

    def _joined(self, parts: tuple[Op, ...]) -> Op:
        """The op that acts on the axes of each index set as its one of `parts`."""
        letters_left = {
            name: iter(op.inputs + op.outputs)
            for name, op in zip(self.orders, parts, strict=True)
        }
        symbols = [(name, next(letters_left[name])) for name in self.sets]
        return Op.of(symbols[: self.source.order], symbols[self.source.order :])

    def representative(self, op: Op, symmetric: Symmetry | None) -> Op:
        """The first op of the class that `op` is in."""
        if len(self.orders) < 2 or symmetric is None:
            return representative(op, symmetric)
        return min(self.images(op, symmetric))

    def images(self, op: Op, symmetric: Symmetry) -> list[Op]:
        """The ops that permuting axes of the same set, on these sides, makes of it."""
        k1, axes = op.k1, range(len(self.sets))
        sides = {"input": [axes[:k1]], "output": [axes[k1:]]}
        swaps = [
            (i, j)
            for side in sides.get(symmetric, [axes[:k1], axes[k1:]])
            for i, j in combinations(side, 2)
            if self.sets[i] == self.sets[j] and self.sets[i] not in self.sets[i + 1 : j]
        ]
        found, seen = [op], {op}
        for known in found:
            for i, j in swaps:
                labels = [*known.inputs, *known.outputs]
                labels[i], labels[j] = labels[j], labels[i]
                if (image := Op.of(labels[:k1], labels[k1:])) not in seen:
                    seen.add(image)
                    found.append(image)
        return found

    def spelled(self, inputs: str, outputs: str) -> str:
        if not self.is_named:
            return f"{inputs}->{outputs}"
        return f"{self.source.name}[{inputs}]->{self.target.name}[{outputs}]"

    def __str__(self) -> str:
        return f"{self.source.name}[*]->{self.target.name}[*]"


@cache
def _counts(
    orders: tuple[tuple[int, int], ...], symmetric: Symmetry | None
) -> tuple[int, ...]:
    total = [1]
    for k1, k2 in orders:
        counts = symmetric_counts(k1, k2, symmetric)
        merged = [0] * (len(total) + len(counts) - 1)
        for (i, a), (j, b) in product(enumerate(total), enumerate(counts)):
            merged[i + j] += a * b
        total = merged
    return tuple(total)


@dataclass(frozen=True)
class Term:
    """An op between two tensors of a signature."""

    pair: Pair
    op: Op

    @cached_property
    def name(self) -> str:
        """Such as "edge[ab]->node[a]", or "ab->a" where both tensors are unnamed."""
        return self.pair.spelled(*self.op.name.split("->"))

    @property
    def function_name(self) -> str:
        """The name of its function in a generated file."""
        if not self.pair.is_named:
            return self.op.function_name
        reads, writes = self.op.name.split("->")
        source, target = self.pair.source.stem or "x", self.pair.target.stem or "y"
        return "_".join(filter(None, [source, reads, "to", target, writes]))

    @cached_property
    def variable_sets(self) -> dict[int, str]:
        """The index set of each variable, which are numbered as in the paper."""
        variables = self.op.input_variables + self.op.output_variables
        return dict(zip(variables, self.pair.sets, strict=True))

    @property
    def summed_sets(self) -> Sets:
        return tuple(self.variable_sets[variable] for variable in self.op.summation)

    @property
    def only_permutes(self) -> bool:
        return self.op.kappa == self.op.k1 == self.op.k2

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @classmethod
    def of_orders(cls, k1: int, k2: int) -> "Signature":
        return cls((TensorSpec("", ("n",) * k1),), (TensorSpec("", ("n",) * k2),))

    @cached_property
    def sets(self) -> Sets:
        """The index sets, in order of first appearance."""
        tensors = self.inputs + self.outputs
        return tuple(dict.fromkeys(name for tensor in tensors for name in tensor.sets))

    @property
    def is_named(self) -> bool:
        return bool(self.inputs[0].name or self.outputs[0].name)

    @property
    def is_plain(self) -> bool:
        """Whether --k1 and --k2 say the same: one tensor a side, over one set."""
        return not self.is_named and len(self.sets) < 2

    def pairs(self) -> Iterator[Pair]:
        """In the order of the ops: by output, then by input."""
        return (Pair(x, y) for y in self.outputs for x in self.inputs)

    def place(self, pair: Pair) -> tuple[int, int]:
        """A key that sorts pairs into that order."""
        return self.outputs.index(pair.target), self.inputs.index(pair.source)

    def bias_parameter(self, target: TensorSpec) -> str:
        return f"bias_{target.name or 'y'}" if self.is_named else "bias"

    def bias_name(self, target: TensorSpec, labels: Labels) -> str:
        """Such as "edge[aa]", or "aa" where no tensor has a name."""
        return f"{target.name}[{letters(labels)}]" if self.is_named else letters(labels)

    def __str__(self) -> str:
        sides = dict.fromkeys([self.inputs, self.outputs])
        return " -> ".join(", ".join(map(str, side)) for side in sides)
