"""The orbit basis, by way of the ops whose letters range freely."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")


class _Merges:
    """Orbit ops as signed sums of free ops.

    "This letter differs from all earlier ones" is 1 less the cases in which it
    equals one of them. Each step does that subtraction for one axis. Where that
    removes a sum, the step names the index set, whose division must stay.
    """

    def __init__(
        self,
        ops: Sequence[str],
        free: Sequence[str],
        steps: Sequence[tuple[str, dict[str, list[str]]]],
    ) -> None:
        row = {name: i for i, name in enumerate(free)}
        self.size, self.steps = len(free), steps
        self.rows = [[[row[name] for name in ops]]]
        for _, merges in steps:
            sources = [row[name] for name in merges for _ in merges[name]]
            self.rows.append([sources, [row[m] for ms in merges.values() for m in ms]])

    def op(
        self,
        name: str,
        free: Mapping[str, Callable[..., Any]],
        x: _T,
        reduce: str,
        **sizes: Any,
    ) -> _T:
        if reduce != "sum":
            raise ValueError("orbit ops are differences of sums: reduce must be 'sum'")
        counts = {name: 1}
        for _, merges in self.steps:
            for term, count in list(counts.items()):
                for merged in merges.get(term, ()):
                    counts[merged] = counts.get(merged, 0) - count
        terms = (count * free[term](x, **sizes) for term, count in counts.items())
        total: _T = sum(terms, next(terms))
        return total


class _Polynomials:
    """Under "mean", the free weights are polynomials in each index set's 1 / n.

    Where n differs by sample, each power gets separate output channels.
    """

    # The array library's functions, each along the last axis.
    pad: Callable[..., Any]
    roll: Callable[..., Any]
    split: Callable[..., Any]

    def __init__(self, degrees: Mapping[str, tuple[Any, int]]) -> None:
        self.sets = {name: n for name, (n, _) in degrees.items()}
        self.terms = {
            name: degree + 1 if n.mask is not None and n.aggregation == "mean" else 1
            for name, (n, degree) in degrees.items()
        }

    def widen(self, parameter: Any) -> Any:
        more = (math.prod([*self.terms.values()]) - 1) * parameter.shape[-1]
        return self.pad(parameter, more) if more else parameter

    def divide(self, weight: Any, name: str) -> Any:
        if self.terms[name] == 1:
            return weight / self.sets[name].divisor(weight)
        outer = list(self.terms.values())[: list(self.terms).index(name) + 1]
        return self.roll(weight, weight.shape[-1] // math.prod(outer), -1)

    def fold(self, y: _T) -> _T:
        for name, count in self.terms.items():
            if count > 1:
                *lower, y = self.split(y, count, -1)
                for term in reversed(lower):
                    y = term + y / self.sets[name].divisor(y)
        return y
