"""The pass that reads each parameter with one call, as autograd needs for speed."""

from dataclasses import dataclass, replace
from functools import cache

from ...program.program import Program
from ...program.steps import Add, Rows, Step


@dataclass(frozen=True, eq=False)
class Split(Step):
    """A weight as a dict of matrices, for these keys and numbers of ops."""

    runs: tuple[tuple[str, int], ...]


class Pick(Rows):
    """One matrix of a Split."""


class Cast(Step):
    """A bias in the dtype of the second input, which autocast may have lowered."""


def split_parameters(program: Program, cast_biases: bool = True) -> Program:
    products = {
        step.type.channels: step
        for step in reversed((*program.inputs, *program.statements))
        if step.type.batched and step.stage in ("prepare", "mix")
    }
    new: dict[Step, Step] = {}

    @cache
    def read(parameter: Step) -> Step:
        key = parameter.name.partition('"')[2].removesuffix('"]')
        name = "_".join(filter(None, [parameter.name[0], key]))
        if not parameter.type.rows:
            like = new[products[parameter.type.channels]]
            return Cast((new[parameter], like), name=name, stage="broadcast")
        rows = [step for step in program.users[parameter] if isinstance(step, Rows)]
        runs = [(s.key, s.stop - s.start) for s in sorted(rows, key=lambda s: s.start)]
        return Split((new[parameter],), tuple(runs), name=name, stage="enter")

    def rule(step: Step, original: Step) -> Step:
        sources = original.inputs
        reads_bias = "bias" in (source.variable for source in sources)
        if cast_biases and reads_bias and isinstance(step, Rows | Add):
            cast = (read(s) if s.variable == "bias" else new[s] for s in sources)
            step = replace(step, inputs=tuple(cast))
        elif isinstance(step, Rows) and _needs_split(sources[0], program):
            split = (read(sources[0]),)
            step = Pick(split, step.start, step.stop, step.key, serves=step.serves)
        new[original] = step
        return step

    result = program.rewritten(rule)
    first = sorted(result.statements, key=lambda step: step.stage != "enter")
    return replace(result, statements=tuple(first))


def _needs_split(source: Step, program: Program) -> bool:
    """Each slice gets a full-size gradient, which for two ops costs no more."""
    several = len(program.users[source]) > 1 and source.type.count != 2
    return bool(source.type.rows) and several
