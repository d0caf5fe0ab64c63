"""Blocks: the ops that the CPU's kernels multiply in one pass over their cells."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from ..core.signature import Sets
from .program import Program
from .steps import Factor, Index, Step

_Multiply = tuple[Factor, Factor, Factor]


@dataclass(frozen=True, eq=False)
class Block:
    """The ops between tensors over the same index sets.

    They convolve over the permutations of the last `degree` axes. weights[result]
    [permutation][operand] is None for an op that the layer leaves out.
    """

    sets: Sets
    degree: int
    operands: tuple[Factor, ...]
    results: tuple[Factor, ...]
    weights: tuple[tuple[tuple[Factor | None, ...], ...], ...]


def multiplies(program: Program) -> Iterator[_Multiply]:
    """The result, the operand and the weights of each update that has weights."""
    for step in program.sums:
        for update in step.updates:
            if weights := update.matrix:
                (operand,) = update.tensors
                yield Factor(step, update.target), operand, weights


def blocks(program: Program) -> list[Block]:
    """Ops that share an operand or a result are in one block."""
    groups: list[tuple[set[Step], list[_Multiply]]] = []
    place = {weight: at for at, weight in enumerate(program.inputs)}
    for multiply in sorted(
        multiplies(program), key=lambda m: (place[m[2].value], m[2].at.part)
    ):
        values, members = {factor.value for factor in multiply[:2]}, [multiply]
        for group in [group for group in groups if group[0] & values]:
            groups.remove(group)
            values, members = values | group[0], group[1] + members
        groups.append((values, members))
    return [_block(members, program) for _, members in groups]


def _block(ops: Sequence[_Multiply], program: Program) -> Block:
    # The loops follow an output's own axis order where they can.
    largest = max((y.value for y, _, _ in ops), key=program.results.__contains__)
    counts = Counter(largest.type.sets)
    sets = tuple(sorted(counts.elements(), key=counts.__getitem__))

    def upright(value: Step) -> Factor:
        axes = value.type.sets
        index = (sets.index(s) + axes[:axis].count(s) for axis, s in enumerate(axes))
        return Factor(value, Index(tuple(index)))

    found: dict[tuple[Factor, Factor], Factor] = {}
    for y, x, matrix in ops:
        result = upright(y.value)
        names = dict(zip(y.at.entities, result.at.entities, strict=True))
        found[result, x.renamed(names)] = matrix
    results = tuple(dict.fromkeys(result for result, _ in found))
    operands = tuple(dict.fromkeys(operand for _, operand in found))
    values = dict.fromkeys(operand.value for operand in operands)
    degree = 0
    if len(values) < len(operands):  # one is read in several axis orders
        degree, operands = counts[sets[-1]], tuple(map(upright, values))
    fixed = len(sets) - degree
    images = [
        dict(enumerate(moved, fixed)) for moved in permutations(range(fixed, len(sets)))
    ]
    weights = tuple(
        tuple(tuple(found.get((y, x.renamed(g))) for x in operands) for g in images)
        for y in results
    )
    return Block(sets, degree, operands, results, weights)
