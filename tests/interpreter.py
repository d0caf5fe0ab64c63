"""Runs a program on one sample with NumPy: what each kind of step means.

A test of a new kind of step subclasses Interpreter and adds a method of its name.
"""

from itertools import combinations, permutations, product
from math import prod

import numpy as np

from permeq_codegen.core import Term, letters, orbit_expansion


class Interpreter:
    """`masks` has every index set, and `widths` every channel count by its name."""

    def __init__(
        self, masks, widths, aggregation="mean", reference_n=None, typical_n=3
    ):
        self.masks, self.widths = masks, widths
        self.aggregation, self.reference_n = aggregation, reference_n
        self.typical_n = typical_n

    def values(self, program, inputs, parameters=None):
        """Every step's value. `inputs` and `parameters` are dicts by name."""
        self.inputs, self.parameters, found = inputs, parameters, {}
        for step in program.steps:
            method = getattr(self, type(step).__name__.lower())
            found[step] = method(step, *(found[source] for source in step.inputs))
            if step.type.channels:
                assert found[step].shape == self.shape(step.type), step.name
            if getattr(step, "in_place", False):  # a later reader would see this
                found[step.inputs[0]] = found[step]
        return found

    def run(self, program, inputs, parameters=None):
        values = self.values(program, inputs, parameters)
        return [values[result] for result in program.results]

    def shape(self, kind):
        count = [] if kind.count is None else [kind.count]
        sizes = [len(self.masks[name]) for name in kind.sets]
        sides = [self.width(side) for side in (kind.rows, kind.channels) if side]
        return (*count, *sizes, *sides)

    def width(self, names):
        return sum(self.widths[name] for name in names)

    def divisor(self, sets):
        if self.aggregation == "mean":
            return prod(max(self.masks[name].sum(), 1) for name in sets)
        return (self.reference_n or 1) ** len(sets)

    def real(self, sets):
        cells = np.ones((), bool)
        for name in sets:
            cells = np.multiply.outer(cells, self.masks[name])
        return cells[..., None]

    def input(self, step):
        return self.inputs[step.name]

    def parameter(self, step):
        return self.parameters[step.key]

    def diagonal(self, step, x):
        return np.einsum(
            f"{letters(step.labels)}z->{letters(sorted({*step.labels}))}z", x
        )

    def embed(self, step, x):
        y = np.zeros(self.shape(step.type))
        self.diagonal(step, y)[...] = x
        return y

    def reduce(self, step, x):
        if step.pooled and self.aggregation == "max":
            real = self.real(step.inputs[0].type.sets)
            y = x.max(step.axes, where=real, initial=-np.inf)
            return np.where(y == -np.inf, 0, y)
        return x.sum(step.axes) / (self.divisor(step.sets) if step.pooled else 1)

    def repeat(self, step, x):
        return np.broadcast_to(np.expand_dims(x, step.axes), self.shape(step.type))

    def scale(self, step, x):
        return x / self.divisor(step.sets)

    def permute(self, step, x):
        return x.transpose(*step.order, -1)

    def mask(self, step, x):
        return np.where(self.real(step.type.sets), x, 0)

    def concat(self, step, *parts):
        return np.concatenate(parts, 0 if step.type.rows else -1)

    def slice(self, step, x):
        kind = step.inputs[0].type
        ends = (step.start, step.stop)
        span = range(*(self.width((kind.rows or kind.channels)[:end]) for end in ends))
        return x.take(span, 0 if kind.rows else -1)

    def add(self, step, a, b):
        return a + b

    def multiply(self, step, a, b):
        return a * b

    def matmul(self, step, x, matrix):
        return x @ (matrix.T if step.transposed else matrix)

    def gram(self, step, a, b):
        return np.tensordot(a, b, [range(a.ndim - 1)] * 2)

    def rows(self, step, x):
        return np.concatenate(x[step.start : step.stop])

    pick = rows

    def place(self, step, x):
        y = np.zeros(self.shape(step.type))
        y[step.start : step.stop] = np.split(x, step.stop - step.start)
        return y

    def symmetrise(self, step, y):
        sets = step.type.sets
        orders = permutations(range(len(sets)))
        kept = [p for p in orders if tuple(sets[i] for i in p) == sets]
        return np.mean([y.transpose(*p, -1) for p in kept], 0)

    def factors(self, step, in_scale, in_mix, out_scale, out_mix):
        return in_scale[:, :, None] * in_mix + out_scale[:, None] * out_mix

    def growth(self, step, exponent, x):
        return (max(self.masks["n"].sum(), 1) / self.typical_n) ** exponent

    def biases(self, step, bias):
        y, sets = np.zeros(self.shape(step.type)), step.type.sets
        pairs = [
            (i, j) for i, j in combinations(range(len(sets)), 2) if sets[i] == sets[j]
        ]
        for cell in product(*map(range, y.shape[:-1])):
            for labels, row in zip(step.patterns, bias, strict=True):
                ties = [(labels[i] == labels[j], cell[i] == cell[j]) for i, j in pairs]
                y[cell] += row * all(
                    a == b if step.distinct else a <= b for a, b in ties
                )
        return y

    def expand(self, step, weight, powers=None):
        free = np.zeros(self.shape(step.type))
        for op, value in zip(step.ops, weight, strict=True):
            for other, mu in orbit_expansion(op, step.pair.sets).items():
                kept, due = (
                    self.divisor(Term(step.pair, o).summed_sets) for o in (other, op)
                )
                free[step.free.index(other)] += mu * value * kept / due
        return free

    # One sample has one size, no batch and no layout.

    def powers(self, step):
        return None

    def _unchanged(self, step, x, *rest):
        return x

    total = widen = fold = movechannels = cast = split = _unchanged
