"""The three functions that stand in for the schedule: reduce, forward and backward."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from ....program.adjoint import adjoint
from ....program.overwriting import joined, named, overwriting
from ....program.pairings import PairedAdjoint, PairedGram, fused
from ....program.program import Program, ordered
from ....program.steps import Place, Rows, Stage, Step
from ...python.schedule import arguments
from ..parts import LayerParts
from .printer import InPlace

_FEW_MULTIPLIES = 2
_FORWARD: dict[Stage, str] = {
    "mix": "Mix.",
    "broadcast": "Broadcast.",
}
_TO_THE_WEIGHTS: dict[Stage, str] = {
    "reduce": "Reduce dy along the steps of the broadcast.",
    "mix": "The gradient of each run of weights.",
}
_TO_X: dict[Stage, str] = {
    "mix": "Mix backwards.",
    "broadcast": "Broadcast dx along the steps of the reduction.",
}


class Tuned:
    def __init__(self, layer: LayerParts) -> None:
        self.layer, self.callee = layer, f"{layer.prefix}_tuned_schedule"
        self.schedule = fused(layer.program.schedule)
        self.adjoint = named(joined(adjoint(self.schedule)))
        self.masks = [s for s in self.schedule.statements if s.stage == "enter"]
        self.printer = InPlace(layer.library, layer.signature, layer.spec.line_length)
        runs = [step for step in self.schedule.of_kind(Rows) if step.type.rows]
        self.runs = sorted(runs, key=lambda run: run.start)
        self.printer.keys = {(s.inputs[0].name, s.start): s.key for s in self.runs}

    def methods(self) -> str:
        return ""

    def source(self) -> str:
        printer, schedule = self.printer, self.schedule
        types = {step.variable: printer.annotation(step) for step in schedule.inputs}
        types |= {
            "n": printer.sets_type(),
            "y": printer.annotation(schedule.results[0]),
        }
        reduce = schedule.part(["enter", "reduce"])
        masked = {step.name: step.inputs[0].name for step in self.masks}
        runs = f"{self.layer.prefix.upper()}_TUNED_RUNS"
        return self.layer.part(
            "tuned",
            types=types,
            sets_type=self.layer.printer().sets_type(),
            arguments=arguments(schedule, "n"),
            masked=masked,
            kept=[step.name for step in reduce.results if step.name not in masked],
            runs=runs,
            table=self.layer.table(runs, self._sizes()),
            reduce="\n".join(self._lines(reduce, reduce.statements, {}, ["x"])),
            **self._forward(),
            **self._backward(),
            **self._multiplies(),
        )

    def _sizes(self) -> object:
        sizes: dict[str, dict[str, int]] = {}
        for run in self.runs:
            own = sizes.setdefault(run.serves[0].pair.key, {})
            own[run.key] = run.stop - run.start
        return sizes.get("", sizes)

    def _forward(self) -> dict[str, object]:
        part = self.schedule.part(["mix", "broadcast", "leave"])
        program = overwriting(named(part), own_results=True)
        steps = [step for step in program.statements if step not in program.results]
        lines = [*self._lines(program, steps, _FORWARD, [])]
        return {
            "forward": "\n".join([*lines, self.printer.returned(program.results)]),
            "read": [step.name for step in program.inputs],
        }

    def _backward(self) -> dict[str, object]:
        """What only the gradient of x needs comes last, so that it can be left out."""
        program = overwriting(self.adjoint, own_results=False)
        wanted = [step for step in program.results if step.variable != "dx"]
        wanted += program.of_kind(PairedAdjoint)
        first = ordered(program.inputs, program.statements, wanted).statements
        rest = [step for step in program.statements if step not in set(first)]
        program = replace(program, statements=(*first, *rest))
        read = {step.name for step in program.inputs}
        masks = [step for step in self.masks if step.name in read]
        parts = {
            "remask": self._lines(program, masks, {}, []),
            "to_the_weights": self._lines(program, first, _TO_THE_WEIGHTS, ["dweight"]),
            "to_x": self._lines(program, rest, _TO_X, []),
        }
        self.printer.notes = False
        lines = {name: "\n".join(part) for name, part in parts.items()}
        return {**lines, "reads_channels": self.printer.reads_channels}

    def _multiplies(self) -> dict[str, object]:
        """For `_Small`, which pays where a plain layer makes many calls."""
        plain = self.layer.signature.is_plain and not self.layer.spec.exponents
        if not plain or len(self.runs) <= _FEW_MULTIPLIES:
            return {"multiplies": ""}
        printer, program = self.printer, self.adjoint
        places = [place for place in program.of_kind(Place) if place.whole.rows]
        grams = [place.inputs[0] for place in sorted(places, key=lambda s: s.start)]
        multiplies = []
        for operand, alike in groupby(grams, key=lambda gram: gram.inputs[0]):
            own = list(alike)
            gradients = ", ".join(printer.value(gram.inputs[-1]) for gram in own)
            words = [printer.value(operand), f"[{gradients}]"]
            words += [printer.irreps(operand) for s in own if isinstance(s, PairedGram)]
            multiplies.append(printer.tuned("small._Multiply", *words))
        wanted = [*(gram.inputs[-1] for gram in grams), program.results[2]]
        steps = ordered(program.inputs, program.statements, wanted).statements
        lines = self._lines(program, [s for s in steps if s.stage != "enter"], {}, [])
        return {"multiplies": ", ".join(multiplies), "reduce_dy": "\n".join(lines)}

    def _lines(
        self,
        program: Program,
        steps: Iterable[Step],
        headings: Mapping[Stage, str],
        known: list[str],
    ) -> Iterator[str]:
        self.printer.program, left = program, dict(headings)
        for stage, alike in groupby(steps, key=lambda step: step.stage):
            own = list(alike)
            if stage in left:
                yield from ["", f"# {left.pop(stage)}"]
            yield from self.printer.statements(own, known)
            known += (step.variable for step in own)
