"""The schedule as straight-line functions, one for each stage where it is long."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from ...program.program import Program
from ...program.steps import Name, Stage, Step, Sum
from .printer import Printer, function, name_of, variables

_STATEMENTS_IN_ONE_FUNCTION = 36
_SUMMARY = (
    '"""All the ops at once, with the channels mixed where the tensors are smallest."""'
)
# For each stage: its comment within one function, and its docstring as its own.
_STAGES: dict[Stage, tuple[str, str]] = {
    "reduce": (
        "Reduce. A name gives the indices of x, then those that are summed.",
        """Stage 1: every sum and diagonal that an op reads, from its smallest parent.

x_aab_sum_b is x[a, a, b] summed over b. Those with the same axes left are put
side by side, each in every axis order that an op reads.
""",
    ),
    "mix": (
        "Mix. Ops that are written out in the same way share a multiply.",
        """Stage 2: one multiply for the ops that are written out in the same way.

y["aab_along_b"] is what gets added to the cells [a, a, b], for every b.
""",
    ),
    "broadcast": (
        "Broadcast. A name gives the indices of y, then those to repeat along.",
        "Stage 3: add small results into larger ones, starting from the biases.",
    ),
}


def arguments(schedule: Program, sets_name: str) -> list[str]:
    """x, weight, bias, the index sets, and then any other input."""
    names = variables(schedule.inputs)
    return [*names[:3], sets_name, *names[3:]]


def schedule_source(schedule: Program, printer: Printer, prefix: str = "") -> str:
    """`prefix` tells the functions of several layers in one file apart."""
    result = printer.annotation(schedule.results[0])
    long = len(schedule.statements) > _STATEMENTS_IN_ONE_FUNCTION
    if long:
        schedule = schedule.with_sums(_in_a_dict)
    inner = [step for step in schedule.statements if step not in schedule.results]
    types = {
        name_of(step).variable: printer.annotation(step)
        for step in (*schedule.inputs, *inner)
    }

    def declared(names: Iterable[str]) -> list[str]:
        return [f"{name}: {types.get(name) or printer.sets_type()}" for name in names]

    body, functions = [_SUMMARY], []
    for stage, steps in groupby(inner, key=lambda step: step.stage):
        if stage not in _STAGES:
            body += printer.statements(steps)
        elif not long:
            body += [*[""] * (len(body) > 1), f"# {_STAGES[stage][0]}"]
            body += printer.statements(steps)
        else:
            part, printer.reads_sets = schedule.part([stage]), False
            given, made = variables(part.inputs), variables(part.results)
            lines = [
                *f'"""{_STAGES[stage][1]}"""'.splitlines(),
                *_paragraphs(part, printer),
                f"return {', '.join(made)}",
            ]
            given += [printer.sets_name] * printer.reads_sets
            kinds = ", ".join(types[name] for name in made)
            kinds = f"tuple[{kinds}]" if made[1:] else kinds
            functions.append(
                function(f"{prefix}_{stage}", declared(given), kinds, lines)
            )
            body.append(f"{', '.join(made)} = {prefix}_{stage}({', '.join(given)})")
    body.append(printer.returned(schedule.results))
    parameters = declared(arguments(schedule, printer.sets_name))
    first = function(f"{prefix}_schedule", parameters, result, body)
    return "\n\n".join([first, *functions])


def _in_a_dict(step: Sum, original: Sum) -> Step:
    """Too many parts of y pass from stage to stage to give each a variable."""
    if step.name and step.stage in ("mix", "broadcast"):
        return replace(step, name=Name("y", step.name.variable[2:] or "full"))
    return step


def _paragraphs(part: Program, printer: Printer) -> Iterator[str]:
    """A blank line wherever the order of the tensors changes."""
    known = variables(part.inputs)
    orders = groupby(part.statements, key=lambda step: len(step.type.sets))
    for number, (_, alike) in enumerate(orders):
        steps = list(alike)
        yield from [""] * (number > 0 and len(steps) > 2)
        yield from printer.statements(steps, known)
        known += variables(steps)
