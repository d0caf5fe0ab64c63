"""The schedule as straight-line code that autograd differentiates."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, groupby

from ...core import letters
from ...program.program import Program, parts
from ...program.steps import Add, Matmul, Reduce, Repeat, Rows, Stage, Step
from ..python.expressions import comment_lines
from ..render import render
from .dense import Dense

_STEPS_IN_ONE_FUNCTION = 30


class FastPath:
    """Writes `_schedule`, with a function for each stage where it is long.

    `prefix` tells the functions of several layers in one file apart.
    """

    def __init__(self, schedule: Program, width: int, prefix: str = "") -> None:
        self.printer, self.prefix = Dense(width), prefix
        self.order = len(schedule.results[0].type.sets)
        own = [
            s for s in schedule.statements if s.stage in ("reduce", "mix", "broadcast")
        ]
        own = [s for s in own if "kappa" not in s.name and not _adds_a_bias(s)]
        self.split = len(own) > _STEPS_IN_ONE_FUNCTION
        self.mixes_y = any(s.stage == "mix" and s.name == "y" for s in own)
        self.numbers = count()
        self.schedule = schedule.rewritten(self._restyled)

    def _restyled(self, step: Step, original: Step) -> Step:
        if isinstance(step, Rows) and step.type.rows:
            return replace(step, key=str(next(self.numbers)))
        if isinstance(step, Add):
            root = original.name == "y" and _sources(step.inputs[0]) == {
                "weight",
                "bias",
            }
            step = replace(step, in_place=step.stage == "mix" or root and self.mixes_y)
        if self.split and step.stage in ("mix", "broadcast"):
            key = step.name[2:] or letters(range(self.order))
            step = replace(step, name=f'y["{key}"]')
        return step

    @property
    def pools(self) -> bool:
        return bool(self.schedule.of_kind(Reduce))

    @property
    def needs_size(self) -> bool:
        """Whether some tensor gets all of an axis by repeating."""
        return any(step.name for step in self.schedule.of_kind(Repeat))

    def _stage(self, stage: Stage) -> list[Step]:
        return [step for step in self.schedule.statements if step.stage == stage]

    def source(self) -> str:
        operands = [step.inputs[0].name for step in self.schedule.of_kind(Matmul)]
        return render(
            f"layer/schedule{'_split' * self.split}.py.jinja",
            prefix=self.prefix,
            pools=self.pools,
            needs_size=self.needs_size,
            stacks=[name for name in dict.fromkeys(operands) if name != "x"],
            reads_x="x" in operands,
            reduce="\n".join(self.printer.statements(self._stage("reduce"))),
            mix="\n".join(self._mix()),
            broadcast="\n".join(self._broadcast()),
            result=self.schedule.results[0].inputs[0].name,
        )

    def _mix(self) -> Iterator[str]:
        sizes = [len(s.serves) for s in self.schedule.of_kind(Rows) if s.type.rows]
        if max(sizes) == 1:
            yield "w = weight.unbind()"
        else:
            runs = (f"[{size}] * {len(list(run))}" for size, run in groupby(sizes))
            yield f"sizes = {min(str(sizes), ' + '.join(runs), key=len)}"
            yield "w = [part.flatten(0, 1) for part in weight.split_with_sizes(sizes)]"
        for _, alike in groupby(self._stage("mix"), lambda step: step.type.sets):
            yield from [""] * self.split
            yield from self.printer.statements(list(alike))

    def _broadcast(self) -> Iterator[str]:
        yield f"b = bias.to({self._stage('mix')[0].name}.dtype).unbind()"
        for order in range(self.order + 1):
            if self.split and order:
                yield ""
                yield from comment_lines(f"Into order {order}.", self.printer.width)
            own = [s for s in self._stage("broadcast") if len(s.type.sets) == order]
            yield from self.printer.statements(own)


def _adds_a_bias(step: Step) -> bool:
    return any(isinstance(part, Rows) and not part.type.rows for part in parts(step))


def _sources(step: Step) -> set[str]:
    return (
        {step.name} - {"x"}
        if not step.inputs
        else set().union(*map(_sources, step.inputs))
    )
