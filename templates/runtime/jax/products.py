"""Contractions, with no array above the largest factor or result."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from .entities import _IndexSet


def _contract(
    equation: str, *factors: Array, pooled: Sequence[_IndexSet] = ()
) -> Array:
    """An einsum, channel by channel. A factor with one channel serves every channel."""
    dtype = jnp.result_type(*factors)
    wide = jnp.promote_types(dtype, jnp.float32)  # a half-precision sum could overflow
    terms = equation.replace("->", ",").split(",")
    y = _in_slices(terms, [x.astype(wide) for x in factors])
    for n in pooled:
        y = y / jnp.asarray(n.divisor(y), wide)
    return y.astype(dtype)


def _in_slices(terms: Sequence[str], factors: Sequence[Array]) -> Array:
    """A pair of three factors can be larger than them all, so loop over one letter."""
    *reads, result = terms
    letters = "".join(reads)
    if len(factors) == 2 or len(set(letters)) <= max(map(len, terms)):
        operands = ",".join(f"...{term}Z" for term in reads)
        return jnp.einsum(f"{operands}->...{result}Z", *factors)
    letter = max(letters, key=letters.count)
    rest = [term.replace(letter, "") for term in terms]
    slices = {
        at: jnp.moveaxis(x, term.index(letter) - len(term) - 1, 0)
        for at, (x, term) in enumerate(zip(factors, reads, strict=True))
        if letter in term
    }

    def part(given: dict[int, Array]) -> Array:
        return _in_slices(rest, [given.get(at, x) for at, x in enumerate(factors)])

    again = jax.checkpoint(part)  # or the gradient would keep every slice's result
    if letter in result:
        y: Array = jax.lax.map(again, slices)
        return jnp.moveaxis(y, 0, result.index(letter) - len(result) - 1)
    zeros = jnp.zeros_like(part({at: x.sum(0) for at, x in slices.items()}))
    return jax.lax.scan(lambda y, given: (y + again(given), None), zeros, slices)[0]
