"""One op alone, as a small program: Algorithm 1, a step at a time."""

from collections.abc import Iterator

from ..core import Labels, TensorSpec, Term
from ..core.partitions import block_count, merge
from .program import Builder, Program
from .steps import Diagonal, Embed, Input, Permute, Reduce, Repeat, Step, Type

Variables = list[int]


def op_program(term: Term) -> tuple[Program, list[Variables]]:
    """The program of a diagram op, and the variables on each statement's axes."""
    op, builder = term.op, Builder("reduce")
    x = Input((), Type(term.pair.source.sets, ("in",)), name="x")
    value: Step = x
    axes: list[Variables] = []

    def then(name: str, step: Step, variables: Variables) -> Step:
        axes.append(variables)
        return builder.let(name, step)

    read = list(dict.fromkeys(op.input_variables))
    if len(read) < op.k1:
        value = then("diagonal", Diagonal((value,), op.inputs), read)

    kept = [variable for variable in read if variable in op.transfer]
    if op.summation:
        summed = tuple(sorted(map(read.index, op.summation)))
        value = then("summed", Reduce((value,), summed, pooled=True), kept)

    if kept != list(op.transfer):
        value = then("permuted", Permute((value,), op.pairing), list(op.transfer))

    written = list(dict.fromkeys(op.output_variables))
    if op.broadcast:
        new = tuple(map(written.index, op.broadcast))
        sets = tuple(term.variable_sets[variable] for variable in op.broadcast)
        value = then("repeated", Repeat((value,), new, sets), written)

    for labels in _embeddings(op.output_pattern.labels):
        written = [written[axis] for axis in labels]
        value = then("placed", Embed((value,), labels), written)
    return Program((x,), tuple(builder.statements), (value,)), axes


def on_cells(bias: Step, target: TensorSpec, pattern: Labels) -> Step:
    """One bias on the cells that its pattern names, with 0 elsewhere."""
    sets = tuple(dict(zip(pattern, target.sets, strict=True)).values())
    value = Repeat((bias,), tuple(range(len(sets))), sets) if sets else bias
    for labels in _embeddings(pattern):
        value = Embed((value,), labels)
    return value


def _embeddings(pattern: Labels) -> Iterator[Labels]:
    """The diagonals, of two axes each, that lead from a pattern's blocks to it."""
    order = block_count(pattern)
    for position, label in enumerate(pattern):
        if (first := pattern.index(label)) < position:
            order += 1
            yield merge(tuple(range(order)), first, position)
