"""A program: named values, each made once from earlier ones."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, get_args

from ..core import Term
from .steps import SCHEDULE, Name, Stage, Step, Sum

Kind = TypeVar("Kind", bound=Step)


@dataclass(frozen=True)
class Program:
    """`statements` run in order. `inputs` may be the statements of another program."""

    inputs: tuple[Step, ...]
    statements: tuple[Step, ...]
    results: tuple[Step, ...]

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """Every step but the inputs, unnamed ones included, each after its inputs."""
        nested = (step for root in self.statements for step in written_in(root))
        return tuple(dict.fromkeys(nested))

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [step for step in self.steps if isinstance(step, kind)]

    @cached_property
    def sums(self) -> list[Sum]:
        """The statements, for a pass that knows no other kind of step."""
        for step in self.steps:
            if not isinstance(step, Sum):
                raise TypeError(f"this pass takes sums, not {type(step).__name__}")
        return [step for step in self.statements if isinstance(step, Sum)]

    @cached_property
    def users(self) -> dict[Step, list[Step]]:
        found: dict[Step, list[Step]] = {s: [] for s in self.inputs + self.steps}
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
            step = old if new.keys().isdisjoint(old.inputs) else old.reading(new)
            if (step := rule(step, old)) is not old:
                new[old] = step
        sides = self.statements, self.results
        return ordered(self.inputs, *([new.get(s, s) for s in side] for side in sides))

    def with_sums(self, rule: Callable[[Sum, Sum], Step]) -> "Program":
        """As `rewritten`, by a rule for sums. Other steps stay as they are."""

        def for_sums(step: Step, original: Step) -> Step:
            if isinstance(step, Sum) and isinstance(original, Sum):
                return rule(step, original)
            return step

        return self.rewritten(for_sums)

    def by_stage(self) -> "Program":
        """With the statements that a pass has added moved up to their stage."""
        place = get_args(Stage).index
        statements = sorted(self.statements, key=lambda step: place(step.stage))
        return replace(self, statements=tuple(statements))

    def part(self, stages: Collection[Stage]) -> "Program":
        """These stages alone. What they read from earlier ones are its inputs."""
        inside = [step for step in self.statements if step.stage in stages]
        outside = [step for step in self.statements if step.stage not in stages]
        read = {source for step in inside for source in reads(step)}
        needed = {*self.results, *(source for s in outside for source in reads(s))}
        return Program(
            tuple(step for step in (*self.inputs, *outside) if step in read),
            tuple(inside),
            tuple(step for step in inside if step in needed),
        )

    @cached_property
    def schedule(self) -> "Program":
        return self.part(SCHEDULE)


def written_in(step: Step) -> Iterator[Step]:
    """The unnamed steps that are written inside `step`, and then itself."""
    for source in step.inputs:
        if not source.name:
            yield from written_in(source)
    yield step


def reads(step: Step) -> Iterator[Step]:
    """The named values that a statement uses."""
    return (s for inner in written_in(step) for s in inner.inputs if s.name)


def chain(total: Step) -> list[Step]:
    """The values that lead up to a sum, each the one that the next is added into."""
    found = [total]
    while isinstance(total, Sum) and total.into:
        found.append(total := total.into)
    return found[::-1]


def ordered(
    inputs: Iterable[Step], statements: Iterable[Step], results: Iterable[Step]
) -> Program:
    """The statements that `results` need, each after those that it reads."""
    inputs, results = tuple(inputs), tuple(results)
    placed: dict[Step, list[Step]] = {step: [] for step in inputs}

    def place(step: Step) -> None:
        if step not in placed:
            for source in (sources := list(reads(step))):
                place(source)
            placed[step] = sources

    for step in (*statements, *results):
        place(step)
    live = set(results)
    for step in reversed(placed):
        if step in live:
            live.update(placed[step])
    live.difference_update(inputs)
    return Program(inputs, tuple(s for s in placed if s.name and s in live), results)


class Builder:
    """Collects statements. Each gets the `stage` that is current."""

    def __init__(self, stage: Stage = "prepare") -> None:
        self.stage = stage
        self.statements: list[Step] = []

    def let(self, name: Name | None, step: Step, serves: Iterable[Term] = ()) -> Step:
        named = replace(step, name=name, stage=self.stage, serves=tuple(serves))
        self.statements.append(named)
        return named
