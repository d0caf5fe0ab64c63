"""For --tuned: one sum for the multiplies that differ only in their pairing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations, product
from math import factorial

from ..core import Pair, Term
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


def paired(schedule: Program) -> Program:
    """Where one weight has a complete block of ops. Its targets lie side by side."""
    blocks: dict[tuple[Pair, int], list[Sum]] = defaultdict(list)
    for step in schedule.sums:
        if step.stage == "mix" and (terms := _terms(step)):
            blocks[terms[0].pair, terms[0].op.kappa].append(step)
    block_of = {
        s: block for block in filter(_is_complete, blocks.values()) for s in block
    }
    sums: dict[Step, Sum] = {}
    operands: dict[Step, Step] = {}

    def rule(step: Sum, original: Sum) -> Step:
        if (block := block_of.get(original)) is None:
            return step
        op = _terms(original)[0].op
        if step.into and op.pairing != tuple(range(op.kappa)):
            return step.into  # which holds every pairing already
        terms = [term for member in block for term in _terms(member)]
        targets = list(dict.fromkeys(term.op.output_pattern for term in terms))
        if original is block[0]:
            (x, _), weight = step.updates[0].factors
            x = operands.setdefault(x, _unpaired(x))
            sums[original] = _block_sum(x, weight, terms, len(targets))
        total, target = sums[block[0]], targets.index(op.output_pattern)
        if not total.name and not step.into:
            return replace(step, updates=total.updates)
        at = total.whole.at._replace(
            part=Part(target, target + 1) if total.name else None
        )
        return replace(step, updates=(Update(step.whole.at, (Factor(total, at),)),))

    return schedule.with_sums(rule).by_stage()


def _terms(multiply: Sum) -> tuple[Term, ...]:
    """None where the weights of several pairs are joined."""
    part = multiply.updates[0].factors[-1].at.part
    return part.terms if part else ()


def _is_complete(block: Sequence[Sum]) -> bool:
    """Whether its multiplies are those of every target, pairing and source."""
    ops = [term.op for step in block for term in _terms(step)]
    operands = [step.updates[0].factors[0].value for step in block]
    parts = [p for step in block if (p := step.updates[0].factors[1].at.part)]
    targets = {op.output_pattern for op in ops}
    sources = {op.input_pattern for op in ops}
    count = len(targets) * factorial(ops[0].kappa) * len(sources)
    return (
        1 < ops[0].kappa <= MAX_KAPPA
        and all(x.stage != "prepare" for x in operands)  # as scaled ones, made in place
        and len({name for x in operands for name in x.type.sets}) == 1
        and len(ops) == count == parts[-1].stop - parts[0].start
    )


def _unpaired(stack: Step) -> Step:
    """A stack's sources, which it holds once for each pairing."""
    if not (isinstance(stack, Sum) and stack.is_concatenation):
        return stack
    count = len(stack.updates) // factorial(len(stack.type.sets))
    sources = [update.factors[0] for update in stack.updates[:count]]
    value = side_by_side(sources, stack.type.sets)
    name = Name(f"{stack.name}_unpaired")
    return value if value.name else replace(value, name=name, stage="reduce")


def _block_sum(x: Step, weight: Factor, terms: Sequence[Term], targets: int) -> Sum:
    assert weight.at.part
    axes, sources, first = x.type.axes, len(x.type.channels[0]), weight.at.part.start
    key, updates = f"kappa{len(axes)}", []
    for run, (target, pairing) in enumerate(
        product(range(targets), permutations(axes))
    ):
        start, stop = run * sources, (run + 1) * sources
        rows = Part(first + start, first + stop, tuple(terms[start:stop]), key)
        operand = Factor(x, Index(tuple(map(pairing.index, axes))))
        at = Index(axes, "d", Part(target, target + 1) if targets > 1 else None)
        updates.append(
            Update(at, (operand, Factor(weight.value, Index((), "cd", rows))))
        )
    kind = x.type._replace(channels=(weight.value.type.channels[1] * targets,))
    name = Name("_".join(filter(None, ["y", terms[0].pair.key, key])))
    return Sum(kind, tuple(updates), name=name if targets > 1 else None, stage="mix")
