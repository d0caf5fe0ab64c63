"""The weights of orbit ops, as those of the ops whose letters range freely."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from ..common.orbit import _Merges
from .entities import _IndexSet


class _BasisChange(_Merges):
    def __call__(self, weight: Array, powers: _Powers | None = None) -> Array:
        """The weights of the free ops that have the same effect."""
        (ops,), *rows = map(jnp.array, self.rows)
        free = jnp.zeros((self.size, *weight.shape[1:]), weight.dtype)
        free = free.at[ops].set(weight)
        for (lost, _), (sources, targets) in zip(self.steps, rows, strict=True):
            terms = -free[sources]
            if lost and powers:
                terms = powers.divide(terms, lost)
            free = free.at[targets].add(terms)
        return free


class _Powers:
    """Under "mean", the free weights are polynomials in each index set's 1 / n.

    Where n differs by sample, each power gets output channels of its own.
    """

    def __init__(self, degrees: dict[str, tuple[_IndexSet, int]]) -> None:
        self.sets = {name: n for name, (n, _) in degrees.items()}
        self.terms = {
            name: degree + 1 if n.mask is not None and n.aggregation == "mean" else 1
            for name, (n, degree) in degrees.items()
        }

    def widen(self, parameter: Array) -> Array:
        more = (math.prod(self.terms.values()) - 1) * parameter.shape[-1]
        return jnp.pad(parameter, [(0, 0)] * (parameter.ndim - 1) + [(0, more)])

    def divide(self, weight: Array, name: str) -> Array:
        if self.terms[name] == 1:
            return (weight / self.sets[name].divisor(weight)).astype(weight.dtype)
        outer = list(self.terms.values())[: list(self.terms).index(name) + 1]
        return jnp.roll(weight, weight.shape[-1] // math.prod(outer), -1)

    def fold(self, y: Array) -> Array:
        for name, count in self.terms.items():
            *lower, y = jnp.split(y, count, -1)
            for term in reversed(lower):
                y = term + y / self.sets[name].divisor(y)
        return y
