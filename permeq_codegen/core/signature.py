"""Signatures: the tensors that a layer reads and writes, and their index sets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations, islice, permutations, product
from typing import TypeVar

from .counts import fixed_op_counts
from .describe import describe
from .describe_product import describe_product
from .ops import Op
from .partitions import Labels, letters
from .patterns import bias_patterns
from .symmetry import Symmetry, representative, symmetric_counts, symmetric_ops

Sets = tuple[str, ...]
"""The index set of each axis."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class TensorSpec:
    """One tensor of a signature. An unnamed one has the name "".

    `stem` spells the name within longer identifiers, so that no two tensors' collide.
    A product has `factors`, their axes side by side, and a name such as "left*right".
    """

    name: str
    sets: Sets
    stem: str = field(default="", compare=False)
    factors: tuple["TensorSpec", ...] = ()

    @classmethod
    def product_of(cls, factors: Sequence["TensorSpec"]) -> "TensorSpec":
        if len(factors) == 1:
            return factors[0]
        name = "*".join(factor.name for factor in factors)
        sets = tuple(axis for factor in factors for axis in factor.sets)
        return cls(name, sets, "_times_".join(f.stem for f in factors), tuple(factors))

    @property
    def operands(self) -> tuple["TensorSpec", ...]:
        """The stored tensors that an op reads: the factors, or else this one."""
        return self.factors or (self,)

    def split(self, axes: Iterable[Item]) -> tuple[tuple[Item, ...], ...]:
        """Something given for each axis, such as an op's `inputs`, by operand."""
        items = iter(axes)
        return tuple(tuple(islice(items, x.order)) for x in self.operands)

    @cached_property
    def exchanges(self) -> tuple[Labels, ...]:
        """The orders of the operands that only exchange copies of one tensor."""
        operands, orders = self.operands, permutations(range(len(self.operands)))
        return tuple(p for p in orders if tuple(operands[i] for i in p) == operands)

    def spelled(self, indices: Iterable[str]) -> str:
        """With these letters on its axes, such as "left[ab]*right[bc]"."""
        parts = zip(self.operands, self.split(indices), strict=True)
        return "*".join(f"{x.name}[{''.join(part)}]" for x, part in parts)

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
        return " * ".join(f"{x.name}[{','.join(x.sets)}]" for x in self.operands)


@dataclass(frozen=True)
class Pair:
    """An input or a product, and an output. Their ops share one weight parameter."""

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
        source = self.source.name.replace("*", "_times_")
        return f"{source or 'x'}_to_{self.target.name or 'y'}"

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
        if len(exchanges := self.source.exchanges) == 1:
            return _counts(tuple(sorted(self.orders.values())), symmetric)
        # Burnside's lemma: there are as many classes as the mean exchange fixes ops.
        fixed = zip(*map(self._fixed_counts, exchanges), strict=True)
        return tuple(sum(counts) // len(exchanges) for counts in fixed)

    def _fixed_counts(self, exchange: Labels) -> tuple[int, ...]:
        cycles: dict[str, list[int]] = {name: [] for name in self.orders}
        for first, factor in enumerate(self.source.factors):
            cycle = [first]
            while exchange[cycle[-1]] != first:
                cycle.append(exchange[cycle[-1]])
            for name in factor.sets if first == min(cycle) else ():
                cycles[name].append(len(cycle))
        return _convolved(
            fixed_op_counts(tuple(sorted(cycles[name])), k2)
            for name, (_, k2) in self.orders.items()
        )

    def ops(
        self, symmetric: Symmetry | None = None, max_transfer: int | None = None
    ) -> tuple[Op, ...]:
        """The ops in weight order: one for each choice of an op in every set."""
        orders = self.orders.values() or [(0, 0)]
        choices = [symmetric_ops(*ks, symmetric, max_transfer) for ks in orders]
        if len(choices) == 1 and not self.source.factors:
            return choices[0]
        joined = {
            self.representative(self._joined(parts), symmetric)
            for parts in product(*choices)
            if max_transfer is None or sum(op.kappa for op in parts) <= max_transfer
        }
        return tuple(sorted(joined))

    def _joined(self, parts: tuple[Op, ...]) -> Op:
        """The op that acts on the axes of each index set as its one of `parts`."""
        letters_left = {
            name: iter(op.inputs + op.outputs)
            for name, op in zip(self.orders, parts, strict=False)
        }
        symbols = [(name, next(letters_left[name])) for name in self.sets]
        return Op.of(symbols[: self.source.order], symbols[self.source.order :])

    def representative(self, op: Op, symmetric: Symmetry | None) -> Op:
        """The first op of the class that `op` is in."""
        if self.source.factors:
            parts = self.source.split(op.inputs)
            orders = (sum((parts[i] for i in p), ()) for p in self.source.exchanges)
            return min(Op.of(inputs, op.outputs) for inputs in orders)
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
        return f"{self.source.spelled(inputs)}->{self.target.spelled(outputs)}"

    def __str__(self) -> str:
        source = "*".join(f"{x.name}[*]" for x in self.source.operands)
        return f"{source}->{self.target.name}[*]"


@cache
def _counts(
    orders: tuple[tuple[int, int], ...], symmetric: Symmetry | None
) -> tuple[int, ...]:
    return _convolved(symmetric_counts(k1, k2, symmetric) for k1, k2 in orders)


def _convolved(by_set: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """The counts for each kappa, from those of each index set alone."""
    total = [1]
    for counts in by_set:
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
        source, target = self.pair.source, self.pair.target
        reads = zip(source.operands, self.operand_labels, strict=True)
        words = [
            w for x, axes in reads for w in ("times", x.stem or "x", letters(axes))
        ]
        words += ["to", target.stem or "y", letters(self.op.outputs)]
        return "_".join(filter(None, words[1:]))

    @property
    def operand_labels(self) -> tuple[Labels, ...]:
        """The op's `inputs`, split by operand: ab*bc->ac has (0, 1) and (1, 2)."""
        return self.pair.source.split(self.op.inputs)

    def description(
        self, distinct: bool = False, code: Callable[[str], str] = str
    ) -> str:
        """The op in words. `code` marks up the names of a product's factors."""
        if factors := [code(x.name) for x in self.pair.source.factors]:
            return describe_product(self.op, factors, self.operand_labels)
        return describe(self.op, distinct, self.pair.sets)

    def update_text(self, distinct: bool = False) -> str:
        """The op as a formula, in which a product's tensors have their names."""
        source = self.pair.source
        if not source.factors:
            return self.op.update_text(distinct, self.pair.sets)
        names = [x.name for x in source.factors]
        reads = zip(names, source.split(self.op.input_variables), strict=True)
        target = self.pair.target.name or ("output" if "y" in names else "y")
        return self.op.formula(target, reads)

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
        op = self.op
        return op.kappa == op.k1 == op.k2 and not self.pair.source.factors

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Signature:
    """Users pass the `inputs`. Ops read the `sources`: plain inputs and products."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    sources: tuple[TensorSpec, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", self.sources or self.inputs)

    @property
    def products(self) -> tuple[TensorSpec, ...]:
        return tuple(source for source in self.sources if source.factors)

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
        """In the order of the ops: by output, then by source."""
        return (Pair(x, y) for y in self.outputs for x in self.sources)

    def place(self, pair: Pair) -> tuple[int, int]:
        """A key that sorts pairs into that order."""
        return self.outputs.index(pair.target), self.sources.index(pair.source)

    def bias_parameter(self, target: TensorSpec) -> str:
        return f"bias_{target.name or 'y'}" if self.is_named else "bias"

    def bias_name(self, target: TensorSpec, labels: Labels) -> str:
        """Such as "edge[aa]", or "aa" where no tensor has a name."""
        return f"{target.name}[{letters(labels)}]" if self.is_named else letters(labels)

    def __str__(self) -> str:
        sides = dict.fromkeys([self.sources, self.outputs])
        return " -> ".join(", ".join(map(str, side)) for side in sides)
