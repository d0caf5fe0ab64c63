"""Drawing and reading a layer's parameters."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

_Runs = Sequence[tuple[int, float]]


def _draw(key: Array, runs: _Runs, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Each run is a number of ops, and the share of the variance that each gets."""
    std = [(share / shape[0]) ** 0.5 for ops, share in runs for _ in range(ops)]
    noise = jax.random.normal(key, (len(std), *shape), dtype)
    return noise * jnp.array(std, dtype)[:, None, None]


def _draw_factors(
    key: Array, runs: _Runs, shape: Sequence[int], dtype: DTypeLike, pair: str = ""
) -> dict[str, Array]:
    """Each of the two products gets half of the variance of a whole weight."""
    keys = iter(jax.random.split(key, 4))
    factors = {}
    for side, channels in zip(("in", "out"), shape, strict=True):
        scale = _draw(next(keys), runs, (1, channels), dtype)[:, 0] / 2**0.5
        mix = jax.random.normal(next(keys), shape, dtype) / shape[0] ** 0.5
        factors[f"{side}_scale{pair}"], factors[f"{side}_mix{pair}"] = scale, mix
    return factors


def _read(
    params: Mapping[str, Array], shapes: Mapping[str, Sequence[int | str]]
) -> tuple[dict[str, Array], dict[str, int]]:
    """The checked parameters, with 0 for an absent bias, and their channel counts."""
    required = {name for name in shapes if not name.startswith("bias")}
    if not isinstance(params, Mapping) or not required <= set(params) <= set(shapes):
        got = list(params) if isinstance(params, Mapping) else type(params).__name__
        raise ValueError(f"params must be a dict of {list(shapes)}, got {got}")
    arrays: dict[str, Array] = {}
    channels: dict[str, int] = {}
    for name, axes in shapes.items():
        if name in params:
            arrays[name] = jnp.asarray(params[name])
            for axis, size in zip(axes, arrays[name].shape, strict=False):
                if isinstance(axis, str):
                    channels.setdefault(axis, size)
        shape = tuple(channels.get(a, a) if isinstance(a, str) else a for a in axes)
        if name not in params:
            arrays[name] = jnp.zeros(shape, jnp.result_type(*arrays.values()))
        if (found := arrays[name].shape) != shape:
            raise ValueError(f"params[{name!r}] must have shape {shape}, got {found}")
    return arrays, channels


def _split(weight: Array, runs: dict[str, int]) -> dict[str, Array]:
    """A matrix for each run of ops. Slices would each get a full-size gradient."""
    parts = jnp.split(weight, list(itertools.accumulate(runs.values()))[:-1])
    return dict(zip(runs, map(jnp.concatenate, parts), strict=True))


def _multiplied_out(params: Mapping[str, Array], pair: str = "") -> Array:
    """The weight whose factors have names that end in `pair`."""
    by_input = params[f"in_scale{pair}"][:, :, None] * params[f"in_mix{pair}"]
    return by_input + params[f"out_scale{pair}"][:, None, :] * params[f"out_mix{pair}"]


def _promoted(x: Array, others: Iterable[Array]) -> Array:
    """x in the dtype of the result. A mean of integers would be cut off."""
    return jnp.asarray(x).astype(jnp.result_type(*map(jnp.asarray, [x, *others])))
