"""One run of the layer beside its definition, and finding the ops at fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import torch
from torch import Tensor

from ..core import Term
from ..core.listing import some
from .batch import Batch, Case, Tensors
from .subject import Failure, Subject, differs

_BLAMED = 4


class Trial:
    """Random parameters and inputs for a case.

    Parameters that the definition lacks stay as they start, unless `disturbed`.
    """

    def __init__(
        self,
        subject: Subject,
        case: Case,
        method: str = "forward",
        disturbed: bool = False,
    ) -> None:
        self.subject, self.case, self.method = subject, case, method
        self.definition = subject.definition
        self.layer, self.batch = subject.build(case), subject.batch(case)
        self.parameters, known = {}, self.definition.shapes(case)
        for name, parameter in self.layer.named_parameters():
            if name in known:
                self.parameters[name] = parameter.requires_grad_()
                parameter.detach().normal_()
            elif disturbed:
                parameter.detach().add_(torch.randn_like(parameter) / 2)

    def inputs(self) -> Batch:
        return replace(self.batch, x=self.definition.admissible(self.batch.x))

    def run(self, batch: Batch) -> Tensors:
        return self.subject.run(getattr(self.layer, self.method), batch, self.case)

    def differs(self, got: Tensors, wanted: Tensors) -> bool:
        return any(differs(got[y], wanted[y], self.case.dtype) for y in wanted)

    def check_values(self) -> None:
        if self.disagrees():
            where = f"{self._blame()} ({self.case})"
            raise Failure(f"{self.method} differs from the definition{where}")

    def check_gradients(self) -> None:
        """Values too, since a layer may take another path when it must train."""
        leaves = {t.name or "x": x.requires_grad_() for t, x in self.batch.x.items()}
        names, tensors = zip(*leaves.items(), *self.parameters.items(), strict=True)
        got, wanted = self._both()
        if self.differs(got, wanted):
            self.check_values()
            raise Failure(f"{self.method} is wrong while training ({self.case})")
        along = {tensor: torch.randn_like(y) for tensor, y in wanted.items()}
        theirs, ours = (_gradients(y, along, tensors) for y in (got, wanted))
        pairs = zip(names, theirs, ours, strict=True)
        if wrong := [name for name, a, b in pairs if differs(a, b, self.case.dtype)]:
            raise Failure(
                f"{self.method} has a wrong gradient for {some(wrong)} ({self.case})"
            )

    def _both(self) -> tuple[Tensors, Tensors]:
        """What the file gives with NaN in its padding, and what it should give."""
        batch = self.inputs()
        x = {
            t: x.where(batch.reads[t][..., None], torch.nan) for t, x in batch.x.items()
        }
        values = {name: value.double() for name, value in self.parameters.items()}
        wanted = self.definition.layer(self.inputs(), values, self.case)
        return self.run(replace(batch, x=x)), wanted

    @torch.no_grad()
    def disagrees(self) -> bool:
        return self.differs(*self._both())

    @torch.no_grad()
    def _blame(self) -> str:
        """Name the first ops and biases that are wrong when all others are 0."""
        definition, rows = self.definition, {}
        kinds = ["in_scale", "out_scale"] if definition.factorized else ["weight"]
        for pair, ops in definition.ops.items():
            for i, op in enumerate(ops):
                slot = [self.parameters[pair.parameter(kind)][i] for kind in kinds]
                rows[f"{Term(pair, op)} ({pair.parameter()}[{i}])"] = slot
        for name in map(definition.signature.bias_parameter, self.batch.writes):
            for i, row in enumerate(self.parameters.get(name, ())):
                rows[f"{name}[{i}]"] = [row]
        for row in chain(*rows.values()):
            row.zero_()
        if self.disagrees():
            return ", even with all parameters 0"
        found = list(islice(self._faulty(list(rows.items())), _BLAMED + 1))
        listed = ", ".join(found[:_BLAMED]) + " and more" * (len(found) > _BLAMED)
        return f" in {listed}" if found else ""

    def _faulty(self, slots: Sequence[tuple[str, list[Tensor]]]) -> Iterator[str]:
        """Bisect: give these rows random values while all the others are 0."""
        rows = [row.normal_() for _, slot in slots for row in slot]
        wrong = self.disagrees()
        for row in rows:
            row.zero_()
        if wrong and len(slots) == 1:
            yield slots[0][0]
        elif wrong:
            yield from self._faulty(slots[: len(slots) // 2])
            yield from self._faulty(slots[len(slots) // 2 :])


def _gradients(y: Tensors, along: Tensors, leaves: Sequence[Tensor]) -> list[Tensor]:
    total = torch.stack([(y[t] * along[t]).sum() for t in along]).sum()
    return list(torch.autograd.grad(total, leaves, materialize_grads=True))
