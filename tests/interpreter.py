"""Runs any program, or its fused kernels, on one sample with NumPy.

A Sum is index arithmetic and one einsum, whatever its updates are.
"""

from itertools import combinations, permutations, product
from math import prod

import numpy as np

from permeq_codegen.core import Term, orbit_expansion
from permeq_codegen.program.fusion import Assign, Sweep
from permeq_codegen.program.steps import Index, Update


class Interpreter:
    """`masks` has every index set, and `widths` every channel count.

    With `overwrites`, a step that is in place really is, so that views see it too.
    """

    def __init__(self, masks, widths, aggregation="mean", overwrites=False):
        self.masks, self.widths, self.aggregation = masks, widths, aggregation
        self.overwrites, self.reference_n, self.typical_n = overwrites, None, 3

    def values(self, program, given):
        """Every step's value, from those of the inputs and parameters."""
        self.found = found = dict(given)
        for step in program.steps:
            if step not in given:
                method = getattr(self, type(step).__name__.lower())
                found[step] = method(step, *(found[s] for s in step.arguments))
            if step.type.channels:
                assert found[step].shape == self.shape(step.type), step.name
        return found

    def run(self, program, given):
        values = self.values(program, given)
        return [values[result] for result in program.results]

    def shape(self, kind):
        rows = [] if kind.rows is None else [kind.rows]
        sizes = [len(self.masks[name]) for name in kind.sets]
        return (*rows, *sizes, *map(self.width, kind.channels))

    def width(self, widths):
        return sum(self.widths[width] for width in widths)

    def divisor(self, sets):
        if self.aggregation == "mean":
            return prod(max(self.masks[name].sum(), 1) for name in sets)
        return (self.reference_n or 1) ** len(sets)

    # Updates.

    def window(self, array, kind, at):
        """The view that an index picks, and an einsum label for each of its axes."""
        labels = [*at.entities, *(40 + "cd".index(c) for c in at.channels)]
        if at.part is None:
            return array, [42] * (kind.rows is not None) + labels
        start, stop = at.part[:2]
        if kind.rows is not None:
            return array[start:stop].reshape(-1, *array.shape[2:]), labels
        cut = slice(*(self.width(kind.channels[0][:end]) for end in (start, stop)))
        return array[(slice(None),) * len(kind.sets) + (cut,)], labels

    def add(self, array, kind, update):
        """array[target] += the product of the factors."""
        target, labels = self.window(array, kind, update.target)
        written = list(dict.fromkeys(labels))
        target = np.einsum(target, labels, written) if labels else target
        operands = [np.ones(target.shape), written]
        for value, at in update.factors:
            operands += self.window(self.found[value], value.type, at)
        sets = dict(zip(update.target.entities, kind.sets, strict=True))
        sets |= update.variable_sets
        for variable in sets if update.masked else ():
            operands += self.masks[sets[variable]], [variable]
        if self.aggregation != "max" or not update.scales:
            total = np.einsum(*operands, written) / self.divisor(update.scales)
        else:
            total = np.einsum(*operands, [*update.summed, *written])
            for name in map(sets.get, update.summed):
                real = total[self.masks[name]]
                total = real.max(0) if len(real) else real.sum(0)
        target += total / update.divisor

    def sum(self, step):
        y = np.zeros(self.shape(step.type))
        if self.overwrites and not step.into and self.is_view(step):
            (value, at), target = step.updates[0].factors[0], step.updates[0].target
            view = self.window(self.found[value], value.type, at)
            return np.einsum(*view, self.window(y, step.type, target)[1])
        if step.into:
            y += self.found[step.into]
        for update in step.updates:
            self.add(y, step.type, update)
        if step.in_place and self.overwrites:
            self.found[step.inputs[0]][...] = y
            return self.found[step.inputs[0]]
        if step.in_place:  # a later reader would see this
            self.found[step.inputs[0]] = y
        return y

    def is_view(self, step):
        """Whether PyTorch gives a view here. A mask does where nothing is padded."""
        (update, *others), axes = step.updates, len(step.type.sets)
        read = {v for _, at in update.factors for v in at.entities}
        plain = not (
            others or update.factors[1:] or update.scales or update.target.part
        )
        real = all(self.masks[name].all() for name in step.type.sets)
        same = len(read) == axes and read == {*update.target.entities}
        return plain and same and (real or not update.masked)

    # Fused kernels. They see real entities only, so give them no padding.

    def run_kernels(self, fused, given, weights=()):
        """`weights` are a forward program's, if these kernels are its adjoint."""
        self.found, stored = dict(given), {}

        def array(value):
            if value not in stored:
                stored[value] = np.zeros(self.shape(value.type))
            return stored[value]

        for kernel in fused.kernels:
            if isinstance(kernel, Assign | Sweep):
                assigns = kernel.sums if isinstance(kernel, Sweep) else [kernel]
            else:
                assigns = kernel.writes
                gradients = dict(zip(weights, fused.program.results, strict=False))
                self.mix(kernel, array, gradients)
            for (value, _), addends in ((a.target, a.addends) for a in assigns):
                for update in addends:
                    self.add(array(value), value.type, update)
            # A kernel may read only what earlier ones have written.
            self.found |= {a.target.value: array(a.target.value) for a in assigns}
        return [array(result) for result in fused.program.results]

    def mix(self, kernel, array, gradients):
        block, axes = kernel.block, list(range(len(kernel.block.sets)))

        def read(update):
            channels = update.factors[0].value.type.channels
            kind = block.results[0].value.type._replace(
                sets=block.sets, channels=channels
            )
            cells = np.zeros(self.shape(kind))
            self.add(cells, kind, Update(Index(update.target.entities), *update[1:]))
            return cells

        def write(place, cells):
            value, at = kernel.writes[place].target
            array(value)[...] += cells.transpose(*at.entities, -1)

        reads = list(map(read, kernel.reads))
        fixed = len(axes) - block.degree
        orders = [[*axes[:fixed], *moved] for moved in permutations(axes[fixed:])]
        for y, table in enumerate(block.weights):
            for order, row in zip(orders, table, strict=True):
                for x, (weight, at) in ((x, w) for x, w in enumerate(row) if w):
                    matrix = self.found[weight][at.part.start]
                    if not gradients:
                        write(y, np.einsum(reads[x] @ matrix, [*order, 9], [*axes, 9]))
                        continue
                    dy = reads[y].transpose(*order, -1)
                    write(x, dy @ matrix.T)
                    gram = np.tensordot(read(kernel.rereads[x]), dy, [axes, axes])
                    array(gradients[weight])[at.part.start] += gram

    # The other kinds of step.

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

    def copy(self, step, x):
        return x.copy()

    # One sample has one size, and NumPy one dtype.

    def powers(self, step):
        return None

    def _unchanged(self, step, x, *rest):
        return x

    widen = fold = cast = split = _unchanged
