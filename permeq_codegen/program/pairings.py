"""For --tuned: one sum for the multiplies that differ only in their pairing."""

from collections import defaultdict
from dataclasses import replace
from itertools import permutations, product

from ..core.listing import underscored
from .blocks import Block, Multiply, block_of, multiplies
from .program import Program
from .stacking import side_by_side
from .steps import Factor, Index, Name, Part, Step, Sum, Update

MAX_KAPPA = 4  # the Fourier tables hold kappa! entries for each cell


def is_paired(step: Step) -> bool:
    """Whether it is such a sum, or the gradient of its operand or of its weights."""
    if not isinstance(step, Sum) or len(step.updates) < 2:
        return False
    first = step.updates[0]
    return len(first.factors) == 2 and (step.type.is_matrix or bool(first.matrix))


def paired(schedule: Program) -> dict[Factor, Factor]:
    """For each op of a weight's complete block: the part of its sum that has the op."""
    groups: dict[tuple[Step, int], list[Multiply]] = defaultdict(list)
    for op in multiplies(schedule):
        groups[op.weights.value, len(op.result.at.entities)].append(op)
    found = {}
    for (_, kappa), ops in groups.items():
        sets = {name for op in ops for name in op.result.value.type.sets}
        if not 1 < kappa <= MAX_KAPPA or len(sets) > 1 or any(op.scaled for op in ops):
            continue
        block = block_of(ops, schedule)
        if block.degree and all(all(row) for table in block.weights for row in table):
            total, targets = _block_sum(block, ops), [y.value for y in block.results]
            for op in ops:
                at = targets.index(op.result.value)
                part = Part(at, at + 1) if total.name else None
                found[op.weights] = Factor(total, total.whole.at._replace(part=part))
    return found


def _block_sum(block: Block, ops: list[Multiply]) -> Sum:
    """Its targets lie side by side. The rows go by target, pairing and operand."""
    rows = [op.weights.at.part for op in ops if op.weights.at.part]
    weight, count = ops[0].weights.value, len(block.operands)
    axes = tuple(range(block.degree))
    key = f"kappa{block.degree}"
    suffix = underscored(rows[0].terms[0].pair.key, key)
    x = side_by_side(block.operands, block.sets)
    x = x if x.name else replace(x, name=Name(f"sources_{suffix}"), stage="reduce")
    targets, updates = len(block.results), list[Update]()
    for target, pairing in product(range(targets), permutations(axes)):
        run = rows[len(updates) * count :][:count]
        part = Part(run[0].start, run[-1].stop, tuple(r.terms[0] for r in run), key)
        operand = Factor(x, Index(tuple(map(pairing.index, axes))))
        at = Index(axes, "d", Part(target, target + 1) if targets > 1 else None)
        updates.append(Update(at, (operand, Factor(weight, Index((), "cd", part)))))
    kind = x.type._replace(channels=(weight.type.channels[1] * targets,))
    name = Name(f"y_{suffix}") if targets > 1 else None
    return Sum(kind, tuple(updates), name=name, stage="mix")
