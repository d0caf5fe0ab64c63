"""What an op's name means, computed by listing the values of its indices.

A product, which may be too large to list, is one einsum of its factors.
Nothing here comes from the program, a back end or the file under test.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import perm, prod

import torch
from torch import Tensor

from ..core import Op, Pair, Signature, Symmetry, TensorSpec, Term, letters
from .batch import Batch, Case, Tensors, symmetrised

TYPICAL_N = 4
_USUAL_SIZE = 5
_CELL_BUDGET = 4_000_000
_OTHER_PASSES = 100  # over whole tensors, however few ops there are
_FACTORIZED = ("in_scale", "in_mix", "out_scale", "out_mix")

Axes = tuple[tuple[int, str, int], ...]
"""For each axis: its letter, its index set and its size."""


@dataclass(frozen=True)
class Definition:
    """The layer that these ops, biases and options describe."""

    signature: Signature
    ops: Mapping[Pair, tuple[Op, ...]]
    biases: Mapping[Pair, tuple[Op, ...]]
    distinct: bool = False
    symmetric: Symmetry | None = None
    factorized: bool = False
    exponents: bool = False
    sparse: bool = False

    @cached_property
    def terms(self) -> list[Term]:
        return [Term(pair, op) for pair, ops in self.ops.items() for op in ops]

    @property
    def takes_maxima(self) -> bool:
        return not (self.distinct or self.signature.products)

    def shapes(self, case: Case) -> dict[str, list[int]]:
        """The state dict."""
        reads, writes = case.widths(self.signature)
        found: dict[str, list[int]] = {}
        for pair, ops in self.ops.items():
            matrix = [max(reads[x] for x in pair.source.operands), writes[pair.target]]
            kinds = {"weight": [len(ops), *matrix]}
            if self.factorized:
                kinds = {"in_scale": [len(ops), matrix[0]], "in_mix": matrix}
                kinds |= {"out_scale": [len(ops), matrix[1]], "out_mix": matrix}
            if self.exponents:
                scaled = sum(not term.only_permutes for term in self.terms)
                kinds["exponent"] = [scaled, matrix[0]]
            found |= {pair.parameter(kind): shape for kind, shape in kinds.items()}
        for pair, ops in self.biases.items() if case.bias else ():
            name = self.signature.bias_parameter(pair.target)
            found[name] = [len(ops), writes[pair.target]]
        return found

    def admissible(self, x: Tensors) -> Tensors:
        """`x`, made symmetric if the layer assumes that."""
        if self.symmetric not in ("input", "both"):
            return x
        return {tensor: symmetrised(values, tensor) for tensor, values in x.items()}

    def finished(self, y: Tensor, tensor: TensorSpec) -> Tensor:
        return symmetrised(y, tensor) if self.symmetric in ("output", "both") else y

    def op(self, term: Term, batch: Batch, reduce: str = "sum") -> Tensor:
        """One op alone, with no weight and no scale."""
        y = self._spread(term, batch, self._pooled(term, batch, reduce))
        return y * batch.writes[term.pair.target][..., None]

    def layer(self, batch: Batch, values: Mapping[str, Tensor], case: Case) -> Tensors:
        references = case.references(self.signature)
        counts = {s: m.sum(1).clamp(min=1).double() for s, m in batch.real.items()}
        parts: dict[TensorSpec, Tensor] = {}
        for row, matrix in enumerate(self._matrices(values)):
            term = self.terms[row]
            small = self._pooled(term, batch, case.aggregation)
            if case.aggregation != "mean":
                small = small / prod(references.get(s, 1) for s in term.summed_sets)
            if self.exponents and not term.only_permutes:
                growth = (counts["n"][:, None] / TYPICAL_N) ** values["exponent"][row]
                small = small * growth[:, None]
            if case.aggregation == "mean" and not self.sparse:
                for name in term.summed_sets:
                    small = small / counts[name][:, None, None]
            y, target = self._spread(term, batch, small @ matrix), term.pair.target
            parts[target] = y + parts.get(target, 0)
        for pair, ops in self.biases.items() if case.bias else ():
            bias = values[self.signature.bias_parameter(pair.target)]
            cells, rows = _covered(pair, ops, tuple(batch.sizes.items()), self.distinct)
            y = parts[pair.target]
            sums = bias.new_zeros(y.shape[1:]).view(-1, bias.shape[1])
            parts[pair.target] = y + sums.index_add(0, cells, bias[rows]).view_as(y[0])
        return {
            target: self.finished(y, target) * batch.writes[target][..., None]
            for target, y in parts.items()
        }

    def _matrices(self, values: Mapping[str, Tensor]) -> Iterator[Tensor]:
        """The weight of each of `terms`."""
        for pair in self.ops:
            if self.factorized:
                a, first, b, second = (values[pair.parameter(k)] for k in _FACTORIZED)
                yield from a[:, :, None] * first + b[:, None] * second
            else:
                yield from values[pair.parameter()]

    def _axes(self, term: Term, batch: Batch) -> list[Axes]:
        """Those of the input, of the pooled tensor and of the output."""
        op = term.op
        # In the diagram basis the sum is the same all along a broadcast axis.
        kept = sorted({*op.outputs}) if self.distinct else op.input_pattern.kept
        return [
            _axes(term, side, batch.sizes) for side in (op.inputs, kept, op.outputs)
        ]

    def _pooled(self, term: Term, batch: Batch, aggregation: str) -> Tensor:
        """The sum or maximum of the cells that exist; if sparse, also their mean."""
        if factors := term.pair.source.factors:
            marks = [batch.reads[factor][..., None] for factor in factors]
            zeroed = [batch.x[f] * m for f, m in zip(factors, marks, strict=True)]
            is_mean = aggregation == "mean" and self.sparse
            count = _einsum(term, marks).clamp(1) if is_mean else 1
            return _einsum(term, zeroed) / count
        reads, pooled, _ = self._axes(term, batch)
        read, written = _listing(reads, pooled, self.distinct)
        x, stored = batch.x[term.pair.source], batch.reads[term.pair.source]
        cells = x.reshape(len(x), -1, x.shape[-1]).index_select(1, read).double()
        stored = stored.reshape(len(x), -1, 1).index_select(1, read)
        y = cells.new_zeros(len(x), prod(size for *_, size in pooled), x.shape[-1])
        if aggregation == "max":
            index = written[:, None].expand_as(cells)
            cells = cells.where(stored, -torch.inf)
            y = (y - torch.inf).scatter_reduce(1, index, cells, "amax")
            return y.where(y.isfinite(), 0)
        total = y.index_add(1, written, cells.where(stored, 0))
        if aggregation == "mean" and self.sparse:
            return total / y[..., :1].index_add(1, written, stored.double()).clamp(1)
        return total

    def _spread(self, term: Term, batch: Batch, small: Tensor) -> Tensor:
        _, pooled, writes = self._axes(term, batch)
        read, written = _listing(pooled, writes, False)
        shape = batch.writes[term.pair.target].shape
        y = small.new_zeros(shape[0], shape[1:].numel(), small.shape[-1])
        return y.index_add(1, written, small.index_select(1, read)).view(*shape, -1)

    def cost(self, n: int) -> int:
        """About how many cells a trial touches, for each sample and channel."""
        tensors = self.signature.inputs + self.signature.outputs
        cells: int = _OTHER_PASSES * sum(n**tensor.order for tensor in tensors)
        for term in self.terms:
            axes = [*term.operand_labels, term.op.outputs]
            cells += sum(n ** len(labels) for labels in axes)
            if term.pair.source.factors:
                holders = Counter(letter for labels in axes for letter in set(labels))
                cells += n ** sum(count > 1 for count in holders.values())
            if self.distinct:
                cells += prod(perm(n, k) for k in letter_counts(term))
        return cells

    def size(self) -> int:
        """The n to test at: one where no op is 0, if the checks stay quick there."""
        counts = [
            k for term in self.terms if self.distinct for k in letter_counts(term)
        ]
        n = max([*counts, _USUAL_SIZE])
        while n > 2 and self.cost(n) > _CELL_BUDGET:
            n -= 1
        return n

    def idle(self, n: int) -> int:
        """How many ops are 0 on so few entities."""
        terms = self.terms if self.distinct else []
        return sum(max(letter_counts(term), default=0) > n for term in terms)


def letter_counts(term: Term) -> list[int]:
    """How many letters the op has in each of its index sets."""
    return list(Counter(term.variable_sets.values()).values())


def _einsum(term: Term, factors: Sequence[Tensor]) -> Tensor:
    """A product's sum, as [samples, the transfer variables' cells, channels]."""
    reads = ",".join(f"S{letters(labels)}C" for labels in term.operand_labels)
    equation = f"{reads}->S{letters(term.op.input_pattern.kept)}C"
    y = torch.einsum(equation, *(factor.double() for factor in factors))
    return y.reshape(len(y), -1, y.shape[-1])


def _axes(term: Term, symbols: Sequence[int], sizes: Mapping[str, int]) -> Axes:
    sets = dict(zip(term.op.inputs + term.op.outputs, term.pair.sets, strict=True))
    return tuple((letter, sets[letter], sizes[sets[letter]]) for letter in symbols)


@lru_cache(maxsize=1024)
def _listing(left: Axes, right: Axes, distinct: bool) -> tuple[Tensor, Tensor]:
    """For each way to give the letters values, the flat cell on either side."""
    symbols = list(dict.fromkeys(left + right))
    values = _assignments(tuple(letter[1:] for letter in symbols), distinct)
    read, written = (values.new_zeros(len(values)) for _ in range(2))
    for cells, axes in (read, left), (written, right):
        for axis in axes:
            cells.mul_(axis[2]).add_(values[:, symbols.index(axis)])
    return read, written


@lru_cache(maxsize=32)
def _assignments(symbols: tuple[tuple[str, int], ...], distinct: bool) -> Tensor:
    """One row for each way to give values to letters of these sets and sizes."""
    if not symbols:
        return torch.zeros(1, 0, dtype=torch.long)
    earlier = _assignments(symbols[:-1], distinct)
    allowed = torch.ones(len(earlier), symbols[-1][1], dtype=torch.bool)
    if distinct:
        alike = [i for i, letter in enumerate(symbols[:-1]) if letter == symbols[-1]]
        allowed.scatter_(1, earlier[:, alike], False)
    rows, values = allowed.nonzero(as_tuple=True)
    return torch.cat([earlier[rows], values[:, None]], dim=1)


@lru_cache(maxsize=16)
def _covered(
    pair: Pair,
    biases: tuple[Op, ...],
    sizes: tuple[tuple[str, int], ...],
    distinct: bool,
) -> tuple[Tensor, Tensor]:
    """The flat cells that each bias is added to, and beside each the bias's row."""
    axes = (_axes(Term(pair, op), op.outputs, dict(sizes)) for op in biases)
    cells = [_listing((), side, distinct)[1] for side in axes]
    return torch.cat(cells), torch.repeat_interleave(torch.tensor([*map(len, cells)]))
