"""Biases, where there are too many to give each a line."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from ..common.patterns import _by_pattern


def _on_cells(
    bias: Array,
    patterns: Sequence[str],
    sets: Sequence[str],
    sizes: Sequence[int],
    distinct: bool = False,
) -> Array:
    """The sum of the biases, each on the cells whose indices fit its pattern."""
    rows = dict(zip(patterns, jnp.unstack(bias), strict=True))
    indices = jnp.ix_(*map(jnp.arange, [*sizes, 1]))  # the last is for the channels

    def tie(axis: int, other: int, y: Array, tied: Array) -> Array:
        equal = indices[axis] == indices[other]
        return jnp.where(equal, tied if distinct else y + tied, y)

    total = _by_pattern(rows, jnp.zeros_like(bias[0]), sets, tie)
    return jnp.broadcast_to(total, [*sizes, bias.shape[-1]])
