"""A program: named values, each made from earlier ones."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from ..core import Term
from .steps import SCHEDULE, Diagonal, Input, Reduce, Rows, Stage, Step

Kind = TypeVar("Kind", bound=Step)


@dataclass(frozen=True)
class Program:
    """`statements` run in order. A later one may take over an earlier one's name."""

    inputs: tuple[Step, ...]
    statements: tuple[Step, ...]
    results: tuple[Step, ...]

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """Every step, unnamed ones included, each after its inputs."""
        found = dict.fromkeys(self.inputs)
        for root in self.statements + self.results:
            if root not in found:
                found |= dict.fromkeys(parts(root))
        return tuple(found)

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [step for step in self.steps if isinstance(step, kind)]

    @cached_property
    def users(self) -> dict[Step, list[Step]]:
        found: dict[Step, list[Step]] = {step: [] for step in self.steps}
        for step in self.steps:
            for source in step.inputs:
                found[source].append(step)
        return found

    def rewritten(self, rule: Callable[[Step, Step], Step]) -> "Program":
        """The program with rule(step, original) in the place of each step.

        `step` has its new inputs already. Named steps that the rule adds become
        statements ahead of their first use, and what no result needs is dropped.
        """
        new: dict[Step, Step] = {}
        for old in self.steps:
            inputs = tuple(new.get(source, source) for source in old.inputs)
            step = old if inputs == old.inputs else replace(old, inputs=inputs)
            new[old] = rule(step, old)
        sides = self.inputs, self.statements, self.results
        return ordered(*([new[step] for step in side] for side in sides))

    def part(self, stages: Collection[Stage]) -> "Program":
        """These stages alone. What they read from earlier ones becomes an Input."""
        inside = [step for step in self.statements if step.stage in stages]
        own = set(inside)
        later = [step for step in self.statements if step not in own]
        read = {source for step in inside for source in reads(step)} - own
        needed = {*self.results, *(source for s in later for source in reads(s))}
        new: dict[Step, Step] = {
            step: Input((), step.type, name=step.name)
            for step in self.inputs + self.statements
            if step in read
        }
        inputs = tuple(new.values())
        for old in (part for step in inside for part in parts(step)):
            if old not in new:
                new[old] = replace(old, inputs=tuple(new[s] for s in old.inputs))
        results = tuple(new[step] for step in inside if step in needed)
        return Program(inputs, tuple(new[step] for step in inside), results)

    @cached_property
    def schedule(self) -> "Program":
        return self.part(SCHEDULE)


def parts(step: Step) -> Iterator[Step]:
    """The unnamed steps that are written inside `step`, and then itself."""
    for source in step.inputs:
        if not source.name:
            yield from parts(source)
    yield step


def reads(step: Step) -> Iterator[Step]:
    """The named values that a statement uses."""
    return (source for part in parts(step) for source in part.inputs if source.name)


def ordered(
    inputs: Iterable[Step], statements: Iterable[Step], results: Iterable[Step]
) -> Program:
    """The statements that `results` need, each after those that it reads."""
    inputs, results = tuple(inputs), tuple(results)
    placed = dict.fromkeys(inputs)

    def place(step: Step) -> None:
        if step not in placed:
            for source in reads(step):
                place(source)
            placed[step] = None

    for step in (*statements, *results):
        place(step)
    live = set(results)
    for step in reversed(placed):
        if step in live:
            live.update(reads(step))
    live.difference_update(inputs)
    return Program(inputs, tuple(s for s in placed if s.name and s in live), results)


class Builder:
    """Collects statements. Each gets the `stage` that is current."""

    def __init__(self, stage: Stage = "prepare") -> None:
        self.stage = stage
        self.statements: list[Step] = []

    def let(self, name: str, step: Step, serves: Iterable[Term] = ()) -> Step:
        named = replace(step, name=name, stage=self.stage, serves=tuple(serves))
        self.statements.append(named)
        return named


def entry(variable: str, key: str) -> str:
    """The name x["edge"], or x where there is no key."""
    return f'{variable}["{key}"]' if key else variable


def note(step: Step) -> str:
    """Which ops a statement serves, and for a multiply which weights it reads."""
    runs = [part for part in parts(step) if isinstance(part, Rows) and part.type.rows]
    if runs:
        return "; ".join(map(_rows_note, runs))
    if step.serves:
        return "for " + ", ".join(map(str, step.serves))
    between = step.stage == "reduce" and isinstance(step, Reduce | Diagonal)
    return "on the way to smaller ones" * between


def _rows_note(rows: Rows) -> str:
    where = rows.start if rows.stop - rows.start == 1 else f"{rows.start}:{rows.stop}"
    ops = ", ".join(term.op.name for term in rows.serves)
    return f"{rows.serves[0].pair.parameter()}[{where}]: {ops}"
