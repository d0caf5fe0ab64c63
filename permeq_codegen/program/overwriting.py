"""Passes for code that runs outside autograd, and so may overwrite what it made."""

from collections import Counter
from dataclasses import replace

from .pairings import PairedAdjoint
from .program import Program
from .steps import (
    Add,
    Concat,
    Diagonal,
    Embed,
    Gram,
    Input,
    Mask,
    Matmul,
    Permute,
    Place,
    Repeat,
    Rows,
    Slice,
    Step,
    Total,
)


class Copy(Step):
    """Its input, in memory of its own."""


class Clear(Mask):
    """A Mask that overwrites its input."""


def joined(backward: Program) -> Program:
    """A gradient that is placed part by part as one Concat. A weight's stay apart."""
    placed: dict[Step, list[Place]] = {}

    def rule(step: Step, original: Step) -> Step:
        if isinstance(step, Place) and not step.whole.rows:
            placed[step] = [step]
        elif isinstance(step, Add) and step.inputs[0] in placed:
            placed[step] = placed[step.inputs[0]] + placed[step.inputs[1]]
        places, whole = sorted(placed.get(step, []), key=lambda s: s.start), step.type
        count = whole.count or len(whole.channels)
        if len(places) < 2 or sum(s.stop - s.start for s in places) < count:
            return step
        values = tuple(place.inputs[0] for place in places)
        value: Step = Concat(values)
        if all(isinstance(part, Total) for part in values):
            value = Total((Concat(tuple(part.inputs[0] for part in values)),))
        if whole.count:
            value = Place((value,), 0, count, whole)
        return replace(value, name=step.name, stage=step.stage)

    return backward.rewritten(rule)


def named(program: Program) -> Program:
    """Names of their own for shared products, slices and sums over the batch."""
    counts: Counter[str] = Counter()

    def rule(step: Step, original: Step) -> Step:
        if isinstance(step, Total) and step.name and original not in program.results:
            return replace(step, name=f"{step.name}_total")
        if isinstance(step, Rows) and step.type.batched:
            name = f"{step.inputs[0].name}{step.start}"
            return replace(step, name=name, stage="mix", serves=())
        shared = isinstance(step, Matmul | Gram) and len(program.users[original]) > 1
        if step.name or not (shared or isinstance(step, Slice | PairedAdjoint)):
            return step
        if isinstance(step, Slice):
            return replace(
                step, name=f"{step.inputs[0].name}_part{step.start}", stage="mix"
            )
        stem = "gram" if isinstance(step, Gram) else "dproduct"
        counts[stem] += 1
        return replace(step, name=f"{stem}{counts[stem]}", stage="mix")

    return program.rewritten(rule)


def overwriting(program: Program, own_results: bool) -> Program:
    """Each sum and mask goes into its first input, if nothing else can see that.

    With `own_results`, the caller may overwrite the results in the same way.
    """

    def rule(step: Step, original: Step) -> Step:
        if not isinstance(step, Add | Mask) or not step.name or not step.type.batched:
            return step
        first, *others = step.inputs
        free = len(program.users[original.inputs[0]]) == 1 and _is_fresh(first)
        if isinstance(step, Mask):
            if not free and not (own_results and original in program.results):
                return step
            return Clear(
                (first if free else Copy((first,)),), name=step.name, stage=step.stage
            )
        if not free and first.type.batched and isinstance(others[0], Embed):
            # A copy costs less than a full-size tensor of zeros and a sum.
            first, free = Copy((first,), name=step.name, stage=step.stage), True
        free = free and first.name == step.name
        return replace(step, inputs=(first, *others), in_place=free)

    return program.rewritten(rule)


def _is_fresh(step: Step) -> bool:
    """Whether it has a full shape, in memory that the program itself set aside."""
    if isinstance(step, Slice | Permute | Clear):
        return _is_fresh(step.inputs[0])
    return step.type.batched and not isinstance(
        step, Input | Diagonal | Repeat | Rows | Mask
    )
