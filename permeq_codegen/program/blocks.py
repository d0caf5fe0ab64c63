"""Blocks: the ops that are multiplied in one pass over their cells, by pairing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from ..core.signature import Sets
from .program import Program
from .steps import Factor, Index, Step


class Multiply(NamedTuple):
    """One op's update. If it is `scaled`, the operand has a further factor."""

    result: Factor
    operand: Factor
    weights: Factor
    scaled: bool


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


def multiplies(program: Program) -> Iterator[Multiply]:
    for step in program.sums:
        for update in step.updates:
            if weights := update.matrix:
                operand, *scales = update.tensors
                yield Multiply(
                    Factor(step, update.target), operand, weights, bool(scales)
                )


def blocks(program: Program) -> list[Block]:
    """Ops that share an operand or a result are in one block."""
    groups: list[tuple[set[Step], list[Multiply]]] = []
    place = {weight: at for at, weight in enumerate(program.inputs)}
    for multiply in sorted(
        multiplies(program), key=lambda m: (place[m.weights.value], m.weights.at.part)
    ):
        values, members = {multiply.result.value, multiply.operand.value}, [multiply]
        for group in [group for group in groups if group[0] & values]:
            groups.remove(group)
            values, members = values | group[0], group[1] + members
        groups.append((values, members))
    return [block_of(members, program) for _, members in groups]


def block_of(ops: Sequence[Multiply], program: Program) -> Block:
    # The loops follow an output's own axis order where they can.
    largest = max((op.result.value for op in ops), key=program.results.__contains__)
    counts = Counter(largest.type.sets)
    sets = tuple(sorted(counts.elements(), key=counts.__getitem__))

    def upright(value: Step) -> Factor:
        axes = value.type.sets
        index = (sets.index(s) + axes[:axis].count(s) for axis, s in enumerate(axes))
        return Factor(value, Index(tuple(index)))

    found: dict[tuple[Factor, Factor], Factor] = {}
    for y, x, matrix, _ in ops:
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
