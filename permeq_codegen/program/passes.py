"""Passes that keep a schedule's value and make it cheaper under autograd."""

from dataclasses import replace

from .program import Program
from .steps import Add, Step


def products_last(schedule: Program) -> Program:
    """Add all but one of an output's full-size products at the very end.

    Nothing may be added in place to a product, which a selective checkpoint keeps.
    The first sum is a new tensor in any case, and the others can then go into it.
    """
    last = {result.inputs[0].name: result.inputs[0] for result in schedule.results}
    postponed: dict[str, list[Step]] = {name: [] for name in last}

    def rule(step: Step, original: Step) -> Step:
        if isinstance(step, Add) and step.stage == "mix" and step.name in last:
            postponed[step.name].append(step)
            return step.inputs[0]
        if original is last.get(step.name):
            for add in postponed[step.name]:
                step = replace(add, inputs=(step, add.inputs[1]), stage=step.stage)
        return step

    return schedule.rewritten(rule)


def in_place(schedule: Program) -> Program:
    """Add into a sum that nothing else reads.

    It must already depend on all that the addend does, as vmap may batch any input.
    """
    sources: dict[Step, frozenset[Step]] = {}
    for step in schedule.steps:
        own = frozenset().union(*map(sources.__getitem__, step.inputs))
        sources[step] = own or frozenset([step])

    def rule(step: Step, original: Step) -> Step:
        if not isinstance(step, Add):
            return step
        total, addend = original.inputs
        ours = isinstance(total, Add) and schedule.users[total] == [original]
        fits = total.name == step.name != "" and sources[addend] <= sources[total]
        return replace(step, in_place=ours and fits)

    return schedule.rewritten(rule)


def for_autograd(schedule: Program) -> Program:
    """The schedule as the default file runs it."""
    return in_place(products_last(schedule))
