"""The pass that reads each parameter with one call, as autograd needs for speed."""

from dataclasses import dataclass, replace

from ...program.program import Program
from ...program.steps import Name, Step, Sum
from .printer import name_of, weight_runs


@dataclass(frozen=True, eq=False)
class Split(Step):
    """A weight as a dict of matrices, for these keys and numbers of ops."""

    runs: tuple[tuple[str, int], ...]


class Cast(Step):
    """A bias in the dtype of the second argument, which autocast may have lowered."""


def split_parameters(program: Program, cast_biases: bool = True) -> Program:
    first_with = {
        step.type.channels: step
        for step in reversed((*program.inputs, *program.statements))
        if step.type.batched and step.stage in ("prepare", "mix")
    }
    new: dict[Step, Step] = {}
    read: dict[Step, Step] = {}
    for weight, runs in weight_runs(program.steps).items():
        # Each slice gets a full-size gradient, which for two ops costs no more.
        if runs[1:] and weight.type.rows != 2:
            sizes = tuple((run.key, len(run.terms)) for run in runs)
            split = Split(weight.type, sizes, arguments=(weight,), stage="enter")
            read[weight] = replace(split, name=_short_name("w", weight))

    def rule(step: Sum, original: Sum) -> Step:
        for source in step.inputs:
            if cast_biases and source not in read and _is_bias(source):
                like = first_with[source.type.channels]
                arguments = source, new.get(like, like)
                cast = Cast(source.type, arguments=arguments, stage="broadcast")
                read[source] = replace(cast, name=_short_name("b", source))
        unchanged = read.keys().isdisjoint(step.inputs)
        new[original] = step if unchanged else step.reading(read)
        return new[original]

    result = program.with_sums(rule)
    first = sorted(result.statements, key=lambda step: step.stage != "enter")
    return replace(result, statements=tuple(first))


def _is_bias(step: Step) -> bool:
    return not (step.type.batched or step.type.is_matrix or isinstance(step, Sum))


def _short_name(letter: str, parameter: Step) -> Name:
    return Name("_".join(filter(None, [letter, name_of(parameter).key])))
