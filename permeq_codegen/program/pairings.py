"""The pass that makes one step of the multiplies that differ only in their pairing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import factorial

from ..core import Pair
from .adjoint import _adjoint
from .program import Program, parts
from .steps import Add, Concat, Matmul, Multiply, Place, Rows, Slice, Step, Type

MAX_KAPPA = 4  # the Fourier tables hold kappa! entries for each cell


@dataclass(frozen=True, eq=False)
class Paired(Step):
    """For each of `targets`, side by side: the sum over all orders of a tensor's axes
    of the tensor so permuted, times the next rows of a matrix."""

    targets: int

    def _type(self, *types: Type) -> Type:
        return replace(types[0], channels=types[1].channels * self.targets)


class PairedAdjoint(Step):
    """The gradient of a Paired's tensor, from its inputs and its own gradient."""


class PairedGram(Step):
    """The gradient of a Paired's matrix, from the same three."""

    def _type(self, *types: Type) -> Type:
        return types[1]


class Target(Slice):
    """One result of a Paired."""


@_adjoint.register
def _(step: Paired, dy: Step) -> Iterator[Step]:
    yield from (kind((*step.inputs, dy)) for kind in (PairedAdjoint, PairedGram))


@_adjoint.register
def _(step: Target, dy: Step) -> Iterator[Step]:
    yield Place((dy,), step.start, step.stop, step.inputs[0].type)


def fused(schedule: Program) -> Program:
    """The schedule with a Paired wherever one weight has a complete block of ops."""
    blocks: dict[tuple[Pair, int], list[Step]] = defaultdict(list)
    for step in schedule.statements:
        if step.stage == "mix":
            term = step.serves[0]
            blocks[term.pair, term.op.kappa].append(step)
    complete = filter(_is_complete, blocks.values())
    block_of = {step: block for block in complete for step in block}
    products: dict[Step, Step] = {}
    unpaired = cache(_unpaired)

    def rule(step: Step, original: Step) -> Step:
        if (block := block_of.get(original)) is None:
            return step
        op = original.serves[0].op
        if op.pairing != tuple(range(op.kappa)):  # the first pairing brought it along
            return step.inputs[0]
        terms = tuple(term for member in block for term in member.serves)
        targets = list(dict.fromkeys(term.op.output_pattern for term in terms))
        if original is block[0]:
            (x, rows), key = _product(step).inputs, f"kappa{op.kappa}"
            assert isinstance(rows, Rows)
            rows = replace(rows, stop=rows.start + len(terms), key=key, serves=terms)
            name = "_".join(filter(None, ["y", terms[0].pair.key, key]))
            products[original] = Paired(
                (unpaired(x), rows),
                len(targets),
                name=name * (len(targets) > 1),
                stage="mix",
            )
        value, target = products[block[0]], targets.index(op.output_pattern)
        if targets[1:]:
            value = Target((value,), target, target + 1)
        if isinstance(step, Add):
            value = Add((step.inputs[0], value))
        return replace(value, name=step.name, stage="mix")

    return schedule.rewritten(rule)


def _is_complete(block: Sequence[Step]) -> bool:
    """Whether its multiplies are those of every target, pairing and source."""
    ops = [term.op for step in block for term in step.serves]
    kappa, runs = ops[0].kappa, []
    for step in block:
        x, rows = _product(step).inputs
        # With exponents each op has its own operand, and a Concat has other weights.
        if (
            isinstance(x, Multiply)
            or not isinstance(rows, Rows)
            or len(set(x.type.sets)) > 1
        ):
            return False
        runs.append((x.type.sets, rows))
    sets, (first, last) = {sets for sets, _ in runs}, (runs[0][1], runs[-1][1])
    targets, sources = {op.output_pattern for op in ops}, {
        op.input_pattern for op in ops
    }
    count = len(targets) * factorial(kappa) * len(sources)
    return (
        1 < kappa <= MAX_KAPPA
        and len(sets) == 1
        and len(ops) == count == last.stop - first.start
    )


def _product(statement: Step) -> Matmul:
    return next(part for part in parts(statement) if isinstance(part, Matmul))


def _unpaired(stack: Step) -> Step:
    """A stack's sources, which it holds once for each pairing."""
    if not isinstance(stack, Concat):
        return stack
    sources = stack.inputs[: len(stack.inputs) // factorial(len(stack.type.sets))]
    name = f"{stack.name}_unpaired"
    return replace(stack, inputs=sources, name=name) if sources[1:] else sources[0]
