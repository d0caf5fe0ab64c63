"""The weights of orbit ops, as those of the ops whose letters range freely."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from ..common.orbit import _Merges, _Polynomials


class _BasisChange(_Merges):
    def __call__(self, weight: Array, powers: _Powers | None = None) -> Array:
        """The weights of the free ops that have the same effect."""
        (ops,), *rows = map(jnp.array, self.rows)
        free = jnp.zeros((self.size, *weight.shape[1:]), weight.dtype)
        free = free.at[ops].set(weight)
        for (lost, _), (sources, targets) in zip(self.steps, rows, strict=True):
            terms = -free[sources]
            if lost and powers:
                terms = powers.divide(terms, lost).astype(weight.dtype)
            free = free.at[targets].add(terms)
        return free


class _Powers(_Polynomials):
    roll, split = staticmethod(jnp.roll), staticmethod(jnp.split)

    def pad(self, x: Array, count: int) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])
