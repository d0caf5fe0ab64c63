"""The backward pass of a program of sums, which is a program of sums again.

It holds for "mean" and "sum". A maximum is not linear.
"""

from collections import defaultdict

from .program import Builder, Program, ordered, reads, written_in
from .steps import Input, Name, Stage, Step, Sum, Update

_MIRRORED: dict[Stage, Stage] = {
    "leave": "enter",
    "broadcast": "reduce",
    "reduce": "broadcast",
    "enter": "leave",
}


def adjoint(program: Program) -> Program:
    """From the gradients of the results to those of all the inputs, in their order.

    Its inputs are those gradients, and then the forward values that it reads.
    """
    builder = Builder()
    gradients: dict[Step, Step] = {}

    def name(step: Step) -> Name:
        if step.name:
            return step.name._replace(variable=f"d{step.name.variable}")
        stem = "dmatrix" if step.type.is_matrix else "doperand"
        return Name(f"{stem}{len(builder.statements)}")

    def add(value: Step, updates: list[Update]) -> None:
        first = updates[0].factors[0].value
        same = updates == [first.copy] and first.type == value.type
        if same and value not in gradients and value not in program.inputs:
            gradients[value] = first
        else:
            total = Sum(value.type, tuple(updates), gradients.get(value))
            gradients[value] = builder.let(name(value), total)

    seeds = [Input(y.type, name=name(y)) for y in program.results]
    for y, seed in zip(program.results, seeds, strict=True):
        add(y, [seed.copy])
    for statement in reversed(program.sums):
        builder.stage = _MIRRORED.get(statement.stage, statement.stage)
        for step in reversed(list(written_in(statement))):
            assert isinstance(step, Sum)
            by_factor: dict[Step, list[Update]] = defaultdict(list)
            # `into` comes last, as its gradient takes over the name of the step's.
            for update in (*step.updates, *([step.into.copy] if step.into else [])):
                for value, part in update.adjoints(gradients[step]):
                    by_factor[value].append(part)
            for value, updates in by_factor.items():
                add(value, updates)

    read = {source for step in builder.statements for source in reads(step)}
    saved = [step for step in program.inputs + program.statements if step in read]
    results = [gradients[step] for step in program.inputs]
    return ordered([*seeds, *saved], builder.statements, results)
