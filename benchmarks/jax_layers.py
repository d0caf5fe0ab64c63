"""The JAX file against Algorithm 2 and a dense layer, all under jit.

Run as `python -m benchmarks.jax_layers [CASE ...]`. A step is forward and backward.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from permeq_codegen import load
from permeq_codegen.core import Op, Pattern, all_ops
from permeq_codegen.program.tree import link_tree

from .cases import MAIN, PlainCase
from .measure import Step, best_seconds

Params = dict[str, Array]
Layer = Callable[[Params, Array], Array]


def algorithm_2(k1: int, k2: int, stack_first: bool) -> Layer:
    """The layer without its biases, from the stack of all ops. Sums are shared."""
    ops = all_ops(k1, k2)
    # What is left of an op after its sums is an op with input order kappa.
    files = [load(kappa, k2, backend="jax") for kappa in range(min(k1, k2) + 1)]

    def spread(op: Op, small: Array, n: int) -> Any:
        function = files[op.kappa].OPS[Op.of(op.input_pattern.kept, op.outputs).name]
        return function(small) if op.kappa else function(small, n=n)

    def layer(params: Params, x: Array) -> Array:
        reduced = {Pattern.whole(tuple(range(k1))): x}
        for link in link_tree(op.input_pattern for op in ops):
            large, axes = reduced[link.large], [1 + axis for axis in link.axes]
            if link.kind == "sum":
                reduced[link.small] = large.mean(axes)
            else:
                reduced[link.small] = jnp.moveaxis(
                    large.diagonal(0, *axes), -1, axes[0]
                )
        full = [spread(op, reduced[op.input_pattern], x.shape[1]) for op in ops]
        if stack_first:
            return jnp.einsum("k...c,kcd->...d", jnp.stack(full), params["weight"])
        return jnp.concatenate(full, -1) @ jnp.concatenate(params["weight"])

    return layer


def dense(params: Params, x: Array) -> Array:
    return x @ params["weight"] + params["bias"]


def training_step(layer: Layer, params: Params, x: Array, cotangent: Array) -> Step:
    @jax.jit
    def step(params: Params, x: Array, cotangent: Array) -> Any:
        y, backward = jax.vjp(layer, params, x)
        return y, backward(cotangent)  # without y, jit would drop the forward pass

    return lambda: [
        array.block_until_ready()
        for array in jax.tree.leaves(step(params, x, cotangent))
    ]


def race(case: PlainCase, seconds: float) -> dict[str, float]:
    """Each contender's best time. Algorithm 2 gets the better of two stackings."""
    file = load(case.k1, case.k2, backend="jax")
    keys = jax.random.split(jax.random.key(0), 3)
    params = file.init(keys[0], case.in_channels, case.out_channels)
    x = jax.random.normal(keys[1], (case.batch, *[case.n] * case.k1, case.in_channels))
    cotangent = jax.random.normal(keys[2], (*x.shape[:-1], case.out_channels))
    step = partial(training_step, x=x, cotangent=cotangent)
    steps = {
        "dense": step(dense, {name: rows[0] for name, rows in params.items()}),
        "ours": step(file.apply, params),
        "first": step(algorithm_2(case.k1, case.k2, True), params),
        "last": step(algorithm_2(case.k1, case.k2, False), params),
    }
    best = best_seconds(steps, seconds)
    best["algorithm 2"] = min(best.pop("first"), best.pop("last"))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(MAIN))
    parser.add_argument("--seconds", type=float, default=1, help="for each contender")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in MAIN]:
        parser.error(f"no case {', '.join(unknown)}; the cases are {', '.join(MAIN)}")
    print("| case | ms | × a dense layer | Algorithm 2 ÷ ours |\n|---|--:|--:|--:|")
    for name in arguments.cases or MAIN:
        best = race(MAIN[name], arguments.seconds)
        ours, slow = best["ours"], best["algorithm 2"]
        figures = float(f"{1000 * ours:.3g}"), ours / best["dense"], slow / ours
        print("| {} | {:g} | {:.1f} | {:.1f} |".format(name, *figures), flush=True)


if __name__ == "__main__":
    main()
