"""The backward pass of a schedule, as a program: each step's adjoint, last first.

It holds for "mean" and "sum". A maximum is not linear.
"""

from collections.abc import Iterator
from functools import singledispatch

from .program import Builder, Program, ordered, reads
from .steps import (
    Add,
    Concat,
    Diagonal,
    Embed,
    Gram,
    Input,
    Mask,
    Matmul,
    Multiply,
    Permute,
    Place,
    Reduce,
    Repeat,
    Rows,
    Scale,
    Slice,
    Stage,
    Step,
    Total,
)

_MIRRORED: dict[Stage, Stage] = {
    "leave": "enter",
    "broadcast": "reduce",
    "reduce": "broadcast",
    "enter": "leave",
}


def adjoint(schedule: Program) -> Program:
    """From the gradients of the results to those of all the inputs, in their order.

    Its inputs are those gradients, then the forward values that it needs, under
    their own names. The gradient of `v` is named `dv`.
    """
    builder = Builder()
    seeds = [Input((), y.type, name=f"d{y.name}") for y in schedule.results]
    gradients: dict[Step, Step] = dict(zip(schedule.results, seeds, strict=True))

    def pull(step: Step, gradient: Step, statement: Step) -> None:
        for source, part in zip(step.inputs, _adjoint(step, gradient), strict=True):
            if part.type.batched and not source.type.batched:
                part = Total((part,))
            if not source.name:
                pull(source, part, statement)
                continue
            if source in gradients:
                part = Add((gradients[source], part))
            if not part.name:
                part = builder.let(f"d{source.name}", part, statement.serves)
            gradients[source] = part

    for step in reversed(schedule.statements):
        builder.stage = _MIRRORED.get(step.stage, step.stage)
        pull(step, gradients[step], step)

    read = {source for step in builder.statements for source in reads(step)}
    saved = [step for step in schedule.inputs + schedule.statements if step in read]
    results = [gradients[step] for step in schedule.inputs]
    leaves: dict[Step, Step] = {s: Input((), s.type, name=s.name) for s in saved}
    backward = ordered([*seeds, *saved], builder.statements, results)
    return backward.rewritten(lambda step, original: leaves.get(original, step))


@singledispatch
def _adjoint(step: Step, dy: Step) -> Iterator[Step]:
    """What the gradient dy of `step` adds to the gradient of each of its inputs."""
    raise NotImplementedError(f"{type(step).__name__} has no adjoint")


@_adjoint.register
def _(step: Diagonal, dy: Step) -> Iterator[Step]:
    yield Embed((dy,), step.labels)


@_adjoint.register
def _(step: Embed, dy: Step) -> Iterator[Step]:
    yield Diagonal((dy,), step.labels)


@_adjoint.register
def _(step: Reduce, dy: Step) -> Iterator[Step]:
    yield Repeat(
        (Scale((dy,), step.sets) if step.pooled else dy,), step.axes, step.sets
    )


@_adjoint.register
def _(step: Repeat, dy: Step) -> Iterator[Step]:
    yield Reduce((dy,), step.axes)


@_adjoint.register
def _(step: Permute, dy: Step) -> Iterator[Step]:
    yield Permute((dy,), tuple(map(step.order.index, range(len(step.order)))))


@_adjoint.register
def _(step: Mask, dy: Step) -> Iterator[Step]:
    yield Mask((dy,))


@_adjoint.register
def _(step: Concat, dy: Step) -> Iterator[Step]:
    start = 0
    for source in step.inputs:
        stop = start + len(source.type.rows or source.type.channels)
        yield Slice((dy,), start, stop)
        start = stop


@_adjoint.register
def _(step: Add, dy: Step) -> Iterator[Step]:
    yield from (dy, dy)


@_adjoint.register
def _(step: Rows, dy: Step) -> Iterator[Step]:
    yield Place((dy,), step.start, step.stop, step.inputs[0].type, serves=step.serves)


@_adjoint.register
def _(step: Matmul, dy: Step) -> Iterator[Step]:
    x, matrix = step.inputs
    yield Matmul((dy, matrix), not step.transposed)
    yield Gram((dy, x) if step.transposed else (x, dy))


@_adjoint.register
def _(step: Multiply, dy: Step) -> Iterator[Step]:
    yield from (Multiply((dy, other)) for other in reversed(step.inputs))
