"""One run of the layer beside its definition, and finding the ops at fault."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..core.listing import some
from .subject import Failure, Subject, differs

_INPUTS, _OUTPUTS = 2, 3
_BLAMED = 4


@dataclass(frozen=True)
class Case:
    """How to build and call the layer."""

    n: int
    aggregation: str = "mean"
    reference_n: int | None = None
    batch: tuple[int, ...] = (2,)
    channels: tuple[int, int] = (_INPUTS, _OUTPUTS)
    bias: bool = True
    masked: bool = False
    dtype: torch.dtype = torch.float64

    def __str__(self) -> str:
        parts = [f"n={self.n}", f"aggregation={self.aggregation!r}"]
        usual = Case(self.n, self.aggregation, batch=self.batch)
        parts += [f"{k}={v}" for k, v in vars(self).items() if v != getattr(usual, k)]
        return ", ".join(parts)


class Trial:
    """Random parameters and inputs for a case.

    A wide layer gets the weights `narrow @ weight @ widen`, so that it takes its
    path for many channels while its definition stays a few channels wide.
    """

    def __init__(self, subject: Subject, case: Case, method: str = "forward") -> None:
        self.subject, self.case, self.method = subject, case, method
        definition = subject.definition
        self.weight = _random(len(definition.ops), _INPUTS, _OUTPUTS)
        self.bias = _random(len(definition.biases), _OUTPUTS)
        self.narrow = torch.eye(_INPUTS, dtype=torch.float64)
        self.widen = torch.eye(_OUTPUTS, dtype=torch.float64)
        if case.channels != (_INPUTS, _OUTPUTS):
            self.narrow = _random(case.channels[0], _INPUTS)
            self.widen = _random(_OUTPUTS, case.channels[1])
        self.x = subject.random_input(prod(case.batch), case.n, len(self.narrow))
        self.mask = _mask(prod(case.batch), case.n) if case.masked else None
        self.layer: Any = subject.cls(
            *case.channels,
            case.bias,
            aggregation=case.aggregation,
            reference_n=case.reference_n,
            dtype=case.dtype,
        ).eval()
        self._load(self.weight, self.bias)

    def run(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """The layer's output. Here the batch is one axis; the layer sees the case's."""
        batch = self.case.batch
        x = x.reshape(*batch, *x.shape[1:]).to(self.case.dtype)
        options = {} if mask is None else {"mask": mask.reshape(*batch, self.case.n)}
        function = getattr(self.layer, self.method)
        y = self.subject.call(function, x, self.case.n, **options)
        shape = [*batch, *[self.case.n] * self.subject.cls.k2, self.widen.shape[1]]
        if list(y.shape) != shape or y.dtype != x.dtype:
            raise Failure(
                f"{self.method} returns {y.dtype} {list(y.shape)}, channels last, in "
                f"place of {x.dtype} {shape} ({self.case})"
            )
        return y.reshape(prod(batch), *shape[len(batch) :])

    def check_values(self) -> None:
        if self._disagrees(self.weight, self.bias):
            where = f"{self._blame()} ({self.case})"
            raise Failure(f"{self.method} differs from the definition{where}")

    def check_gradients(self) -> None:
        """Values too, since a layer may take another path when it must train."""
        x, weight, bias = (
            t.clone().requires_grad_() for t in (self.x, self.weight, self.bias)
        )
        wanted = self._defined(self.subject.admissible(x), weight, bias)
        got = self.run(self.subject.admissible(x), self.mask)
        if differs(got, wanted):
            self.check_values()
            raise Failure(f"{self.method} is wrong while training ({self.case})")
        cotangent = torch.randn_like(wanted)
        ours = _gradients(wanted, [x, weight, bias], cotangent)
        theirs = _gradients(got, [x, self.layer.weight, self.layer.bias], cotangent)
        theirs[1] = self.narrow.T @ theirs[1] @ self.widen.T
        theirs[2] = theirs[2] @ self.widen.T
        pairs = zip(("x", "weight", "bias"), theirs, ours, strict=True)
        if wrong := [name for name, their, our in pairs if differs(their, our)]:
            raise Failure(
                f"{self.method} has a wrong gradient for {some(wrong)} ({self.case})"
            )

    @torch.no_grad()
    def _load(self, weight: Tensor, bias: Tensor) -> None:
        self.layer.weight.copy_(self.narrow @ weight @ self.widen)
        if self.case.bias:
            self.layer.bias.copy_(bias @ self.widen)

    @torch.no_grad()
    def _disagrees(self, weight: Tensor, bias: Tensor) -> bool:
        self._load(weight, bias)
        x = self.subject.admissible(self.x)
        wanted = self._defined(x, weight, bias)
        return differs(self.run(x, self.mask), wanted)

    def _defined(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        case, cls = self.case, self.subject.cls

        def alone(x: Tensor, n: int) -> Tensor:
            used = bias if case.bias else None
            layer = self.subject.definition.layer
            y = layer(
                x @ self.narrow, n, weight, used, case.aggregation, case.reference_n
            )
            return y @ self.widen

        if self.mask is None:
            return alone(x, case.n)
        y = x.new_zeros(len(x), *[case.n] * cls.k2, self.widen.shape[1])
        # Samples with the same mask go together, which keeps a large batch cheap.
        for real in torch.unique(self.mask, dim=0):
            samples = (self.mask == real).all(dim=1).nonzero()[:, 0]
            kept = real.nonzero()[:, 0]
            read, written = (
                torch.meshgrid(samples, *[kept] * k, indexing="ij")
                for k in (cls.k1, cls.k2)
            )
            y[written] = alone(x[read], len(kept))
        return y

    def _blame(self) -> str:
        """Name the first parameters that are wrong when all others are 0."""
        definition = self.subject.definition
        names = [f"{op} (weight[{i}])" for i, op in enumerate(definition.ops)]
        names += [f"bias[{i}]" for i in range(len(definition.biases))]
        if self._disagrees(0 * self.weight, 0 * self.bias):
            return ", even with all parameters 0"
        found = [names[i] for i in islice(self._faulty(range(len(names))), _BLAMED + 1)]
        listed = ", ".join(found[:_BLAMED]) + " and more" * (len(found) > _BLAMED)
        return f" in {listed}" if found else ""

    def _faulty(self, slots: range) -> Iterator[int]:
        on = torch.zeros(len(self.weight) + len(self.bias))
        on[slots.start : slots.stop] = 1
        weights, biases = on[: len(self.weight)], on[len(self.weight) :]
        if not self._disagrees(
            self.weight * weights[:, None, None], self.bias * biases[:, None]
        ):
            return
        if len(slots) == 1:
            yield slots.start
        else:
            yield from self._faulty(slots[: len(slots) // 2])
            yield from self._faulty(slots[len(slots) // 2 :])


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64)


def _mask(samples: int, n: int) -> Tensor:
    """Samples in turn with a gap, no padding, one entity (the last) and none."""
    place = torch.arange(n)
    kinds = torch.stack([place != 1, place >= 0, place == n - 1, place < 0])
    return kinds[torch.arange(samples) % len(kinds)]


def _gradients(y: Tensor, inputs: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
    return list(torch.autograd.grad(y, inputs, cotangent, materialize_grads=True))
