"""Biases, where there are too many to give each a line."""

import string
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array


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

    def total(start: str) -> Array:
        """That of the patterns which begin with `start`."""
        if (axis := len(start)) == len(sets):
            return rows[start] if start in rows else jnp.zeros_like(bias[0])
        *earlier, new = list(string.ascii_lowercase[: len(set(start)) + 1])
        y = total(start + new)
        for letter in earlier:
            if sets[other := start.index(letter)] == sets[axis]:
                tied = total(start + letter)
                equal = indices[axis] == indices[other]
                y = jnp.where(equal, tied if distinct else y + tied, y)
        return y

    return jnp.broadcast_to(total(""), [*sizes, bias.shape[-1]])
