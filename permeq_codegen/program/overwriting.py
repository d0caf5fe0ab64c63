"""For --tuned, which runs outside autograd and so may overwrite what it has made."""

from dataclasses import replace

from .moves import moves
from .pairings import is_paired
from .program import Program
from .steps import Name, Step, Sum, only_update


class Copy(Step):
    """Its argument, in new memory."""


def paired_apart(backward: Program) -> Program:
    """A paired operand's gradient as a statement: its call gives the weights' too."""

    def rule(step: Sum, original: Sum) -> Step:
        if not step.into or step.type.is_matrix or not is_paired(step):
            return step
        name = Name(f"dpaired{backward.statements.index(original)}")
        return replace(step, updates=(replace(step, into=None, name=name).copy,))

    return backward.with_sums(rule)


def overwriting(program: Program, new_results: bool) -> Program:
    """Each sum and mask goes into its first input, if nothing else can see that.

    With `new_results`, the caller may overwrite the results in the same way.
    """
    given = set(program.inputs)

    def is_new(step: Step) -> bool:
        """Whether it has a full shape, in memory that this program set aside."""
        if step in given or not step.type.batched:
            return False
        if not (update := only_update(step)) or update.factors[1:]:
            return True
        value, at = update.factors[0]
        kinds = {move.kind for move in moves(at.entities, update.target.entities)}
        if kinds <= {"permute"} and not update.masked:  # a view
            return is_new(value) if at.part else is_free(value)
        return "embed" in kinds or "sum" in kinds and "repeat" not in kinds

    def is_free(step: Step) -> bool:
        return len(program.users[step]) == 1 and is_new(step)

    def rule(step: Sum, original: Sum) -> Step:
        update = step.updates[0]
        if not step.type.batched or not (step.into or update.masked):
            return step
        if is_free(original.inputs[0]):
            return replace(step, in_place=True)
        first, target = step.inputs[0], update.target.entities
        copy = Copy(first.type, arguments=(first,), stage=step.stage)
        if update.masked and new_results and original in program.results:
            return replace(step.reading({first: copy}), in_place=True)
        if step.into and first.type.batched and len(set(target)) < len(target):
            # A copy costs less than a full-size tensor of zeros and a sum.
            return replace(step, into=replace(copy, name=step.name), in_place=True)
        return step

    return program.with_sums(rule)
