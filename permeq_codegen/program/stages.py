"""Lowering the ops of the diagram basis to the schedule: reduce, mix, broadcast."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ..core import Labels, Pair, Pattern, Signature, TensorSpec, Term, letters
from ..core.signature import Sets
from ..spec.selection import OpsByPair
from .program import Builder, entry
from .steps import (
    Add,
    Concat,
    Diagonal,
    Embed,
    Mask,
    Matmul,
    Multiply,
    Permute,
    Reduce,
    Repeat,
    Rows,
    Step,
)
from .tree import Link, link_tree


class Run(NamedTuple):
    """Ops that share a multiply, and lie in a row from `start` of their weight."""

    terms: tuple[Term, ...]
    start: int


class Bias(NamedTuple):
    """A parameter with a row for each pattern. With none, it has the output's shape."""

    value: Step
    patterns: tuple[Labels, ...]


Operand = tuple[TensorSpec, Pattern, Labels]
"""A reduced input, and the order in which an op reads its axes."""


def input_name(tensor: TensorSpec, pattern: Pattern) -> str:
    """x, x_aa (the diagonal), x_ab_sum_a or x_edge_ab_sum_a."""
    return "_".join(filter(None, ["x", tensor.stem, _suffix(pattern, "sum")]))


def output_name(tensor: TensorSpec, pattern: Pattern) -> str:
    """y, y_aa (for the diagonal) or y_ab_along_a (to be repeated along a)."""
    return "_".join(filter(None, ["y", tensor.stem, _suffix(pattern, "along")]))


def _suffix(pattern: Pattern, verb: str) -> str:
    if pattern.order == len(pattern.labels):
        return ""
    dropped = f"_{verb}_{letters(pattern.dropped)}" if pattern.dropped else ""
    return letters(pattern.labels) + dropped


def whole(tensor: TensorSpec) -> Pattern:
    return Pattern.whole(tuple(range(tensor.order)))


def permuted(value: Step, order: Labels) -> Step:
    return value if list(order) == sorted(order) else Permute((value,), order)


class Schedule:
    """Writes the stages from "enter" to "leave" into a builder."""

    def __init__(
        self,
        builder: Builder,
        signature: Signature,
        pairs: OpsByPair,
        weights: Mapping[Pair, Step],
        growth: Step | None,
    ) -> None:
        self.builder, self.signature = builder, signature
        self.weights, self.growth = weights, growth
        self.terms = [Term(pair, op) for pair, ops in pairs.items() for op in ops]
        self.mixes = list(_mixes(self.terms))
        self.x: dict[tuple[TensorSpec, Pattern], Step] = {}
        self.y: dict[TensorSpec, dict[Pattern, Step]] = defaultdict(dict)
        self.stacks: dict[tuple[Operand, ...], Step] = {}

    def lower(
        self, inputs: Mapping[TensorSpec, Step], biases: Mapping[TensorSpec, Bias]
    ) -> dict[TensorSpec, Step]:
        builder = self.builder
        builder.stage = "enter"
        for tensor, value in inputs.items():
            name = input_name(tensor, whole(tensor))
            self.x[tensor, whole(tensor)] = builder.let(name, Mask((value,)))
        builder.stage = "reduce"
        self._reduce()
        self._stack()
        builder.stage = "mix"
        self._mix()
        builder.stage = "broadcast"
        for tensor, bias in biases.items():
            self._broadcast(tensor, bias)
        builder.stage = "leave"
        return {
            y: builder.let(entry("y", y.name), Mask((self.y[y][whole(y)],)))
            for y in biases
        }

    def _reduce(self) -> None:
        readers: dict[TensorSpec, dict[Pattern, list[Term]]] = defaultdict(dict)
        for term in self.terms:
            readers[term.pair.source].setdefault(term.op.input_pattern, []).append(term)
        for tensor, patterns in readers.items():
            for link in link_tree(patterns):
                large = (self.x[tensor, link.large],)
                self.x[tensor, link.small] = self.builder.let(
                    input_name(tensor, link.small),
                    (
                        Reduce(large, link.axes, pooled=True)
                        if link.kind == "sum"
                        else Diagonal(large, link.labels)
                    ),
                    patterns.get(link.small, ()),
                )

    def _stack(self) -> None:
        """Multiplies with the same operands share one tensor of them."""
        stacks = {
            operands: [permuted(self.x[x, p], pairing) for x, p, pairing in operands]
            for operands in (_operands(mix) for mix in self.mixes if not _is_top(mix))
        }
        totals = Counter(values[0].type.sets for values in stacks.values())
        seen: Counter[Sets] = Counter()
        for operands, values in stacks.items():
            sets = values[0].type.sets
            seen[sets] += 1
            name = f"x_kappa{len(sets)}"
            if not self.signature.is_plain:
                name = "_".join(["stack", *(s.replace("_", "__") for s in sets)])
            name += f"_{seen[sets]}" * (totals[sets] > 1)
            value = Concat(tuple(values)) if values[1:] else values[0]
            self.stacks[operands] = (
                value if value.name else self.builder.let(name, value)
            )

    def _mix(self) -> None:
        for mix in self.mixes:
            term = mix[0].terms[0]
            tensor, pattern = term.pair.target, term.op.output_pattern
            self._add(tensor, pattern, self._product(mix), mix)

    def _product(self, mix: Sequence[Run]) -> Step:
        """x itself is multiplied as it is and permuted afterwards, so that no
        permuted copy of it is made or kept."""
        term, top = mix[0].terms[0], _is_top(mix)
        operand = (
            self.x[term.pair.source, term.op.input_pattern]
            if top
            else self.stacks[_operands(mix)]
        )
        if self.growth and not term.only_permutes:
            sets, rows = operand.type.sets, _rows(self.growth, mix[0])
            factor = Repeat((rows,), tuple(range(len(sets))), sets) if sets else rows
            operand = Multiply((operand, factor))
        runs = tuple(_rows(self.weights[run.terms[0].pair], run) for run in mix)
        product = Matmul((operand, Concat(runs) if runs[1:] else runs[0]))
        return permuted(product, term.op.pairing) if top else product

    def _broadcast(self, tensor: TensorSpec, bias: Bias) -> None:
        y = self.y[tensor]
        biased = [Pattern(labels, ()) for labels in bias.patterns]
        for row, pattern in enumerate(biased):
            self._add(tensor, pattern, Rows((bias.value,), row, row + 1))
        if not biased and whole(tensor) in y:
            self._add(tensor, whole(tensor), bias.value)
        elif not biased:
            y[whole(tensor)] = bias.value
        links = link_tree(y)[::-1]
        has_bias = set(biased)
        for _, alike in groupby(links, key=lambda link: link.small.order):
            has_bias |= {link.large for link in alike if link.small in has_bias}
        # What holds a bias goes first, so that the rest can be added in place.
        for link in sorted(
            links, key=lambda s: (s.large.order, s.large, s.small not in has_bias)
        ):
            self._add(tensor, link.large, _spread(tensor, link, y[link.small]))

    def _add(
        self, tensor: TensorSpec, pattern: Pattern, value: Step, mix: Sequence[Run] = ()
    ) -> None:
        y = self.y[tensor]
        y[pattern] = self.builder.let(
            output_name(tensor, pattern),
            Add((y[pattern], value)) if pattern in y else value,
            (term for run in mix for term in run.terms),
        )


def _mixes(terms: Sequence[Term]) -> Iterator[list[Run]]:
    """The ops of each multiply: those that write the same pattern of an output."""
    for _, own in groupby(terms, key=lambda term: term.pair.target):
        shared: dict[Pattern, list[Run]] = defaultdict(list)
        mixes = []
        for _, of_pair in groupby(own, key=lambda term: term.pair):
            start = 0
            for pattern, alike in groupby(of_pair, lambda term: term.op.output_pattern):
                run = Run(tuple(alike), start)
                start += len(run.terms)
                if _is_top([run]):
                    mixes += [
                        [Run((t,), i)] for i, t in enumerate(run.terms, run.start)
                    ]
                else:
                    shared[pattern].append(run)
        mixes += shared.values()
        yield from sorted(mixes, key=lambda mix: mix[0].terms[0].op.sort_key[:2])


def _is_top(mix: Sequence[Run]) -> bool:
    """Whether it multiplies a whole input of order 2 or more."""
    op = mix[0].terms[0].op
    return op.kappa == op.k1 > 1


def _operands(mix: Sequence[Run]) -> tuple[Operand, ...]:
    terms = (term for run in mix for term in run.terms)
    return tuple((t.pair.source, t.op.input_pattern, t.op.pairing) for t in terms)


def _rows(parameter: Step, run: Run) -> Step:
    op = run.terms[0].op
    key = _suffix(op.output_pattern, "along") or letters(op.output_pattern.labels)
    stop = run.start + len(run.terms)
    return Rows(
        (parameter,),
        run.start,
        stop,
        key if run.terms[1:] else op.name,
        serves=run.terms,
    )


def _spread(tensor: TensorSpec, link: Link, small: Step) -> Step:
    if link.kind == "diagonal":
        return Embed((small,), link.labels)
    blocks = (link.large.kept[axis] for axis in link.axes)
    sets = tuple(tensor.sets[link.large.labels.index(block)] for block in blocks)
    return Repeat((small,), link.axes, sets)
