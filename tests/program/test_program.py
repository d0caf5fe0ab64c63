"""Programs, run by the NumPy interpreter: the lowering, the passes and the adjoint."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from interpreter import Interpreter
from strategies import layer_options

from permeq_codegen.backends.python.splitting import split_parameters
from permeq_codegen.core import Term
from permeq_codegen.program import steps
from permeq_codegen.program.adjoint import adjoint
from permeq_codegen.program.definition import op_program
from permeq_codegen.program.lower import lower
from permeq_codegen.program.passes import for_autograd, in_place, products_last
from permeq_codegen.spec.layer import layer_spec

plain = st.sampled_from(["[n,n]", "[n] -> [n,n]", "[n,n,n] -> [n,n]", "[n,n] -> []"])
options = layer_options(layout="channels-last") | plain.flatmap(
    lambda text: layer_options(signature=text, layout="channels-last", exponents=True)
)
seeds = st.integers(0, 2**16)
MANY_BIASES = {"signature": "[n] -> [n,n,n,n,n]", "ops": "a->abcde"}


def setting(program, seed, aggregation):
    """An interpreter with random masks and widths, and a source of random values."""
    random = np.random.default_rng(seed)
    masks = {
        name: random.random(size) < 0.8
        for name, size in zip("nmk", (3, 2, 4), strict=True)
    }
    names = sorted({name for step in program.steps for name in step.type.channels})
    widths = {name: int(random.integers(1, 4)) for name in ["in", *names]}
    widths |= {
        n: 2 for step in program.steps for n in step.type.rows if n not in widths
    }
    machine = Interpreter(masks, widths, aggregation)
    return machine, lambda step: random.normal(size=machine.shape(step.type))


@settings(max_examples=80)
@given(options, st.sampled_from(["mean", "sum", "max"]), seeds)
@example(MANY_BIASES, "mean", 1)
@example({**MANY_BIASES, "basis": "orbit"}, "mean", 1)
def test_a_program_equals_the_oracle(options, aggregation, seed):
    spec = layer_spec(**options)
    selection, program = spec.selection, lower(spec)
    if selection.basis == "orbit" and aggregation == "max":
        aggregation = "sum"
    machine, draw = setting(program, seed, aggregation)
    x = {step.name: draw(step) for step in program.inputs}
    parameters = {step.key: draw(step) for step in program.of_kind(steps.Parameter)}
    layer = SimpleNamespace(
        signature=str(selection.signature),
        op_names=[term.name for term in selection.terms],
        bias_patterns=selection.bias_names,
        basis=selection.basis,
        layout=spec.layout,
        symmetric=selection.symmetric,
        aggregation=aggregation,
        reference_n=None,
        typical_n=machine.typical_n,
        **{name: torch.tensor(value) for name, value in parameters.items()},
    )
    tensors = zip(selection.signature.inputs, x.values(), strict=True)
    expected = oracle.layer_outputs(
        layer,
        {tensor.name: torch.tensor(value)[None] for tensor, value in tensors},
        {name: torch.tensor(mask)[None] for name, mask in machine.masks.items()},
    )
    actual = machine.run(program, x, parameters)
    for y, wanted in zip(actual, expected.values(), strict=True):
        np.testing.assert_allclose(y, wanted[0], atol=1e-9)


@pytest.mark.parametrize("signature", ["[n,n,n]", "[n,m,n] -> [m,n,m]"])
def test_each_ops_program_equals_the_oracle(signature):
    for pair, ops in layer_spec(signature=signature).selection.pairs.items():
        for op in ops:
            program, _ = op_program(Term(pair, op))
            machine, draw = setting(program, 0, "sum")
            x = draw(program.inputs[0])
            axes = tuple((name, len(machine.masks[name])) for name in pair.sets)
            expected = oracle.apply(op.name, torch.tensor(x), axes)
            np.testing.assert_allclose(machine.run(program, {"x": x})[0], expected)


@settings(max_examples=40)
@given(options, seeds)
@example(MANY_BIASES, 1)
def test_each_pass_keeps_the_value(options, seed):
    schedule = lower(layer_spec(**options)).schedule
    machine, draw = setting(schedule, seed, "mean")
    inputs = {step.name: draw(step) for step in schedule.inputs}
    expected = machine.run(schedule, inputs)
    for change in products_last, in_place, for_autograd, split_parameters:
        for y, wanted in zip(
            machine.run(change(schedule), inputs), expected, strict=True
        ):
            np.testing.assert_allclose(y, wanted, atol=1e-12)


def test_full_size_sums_are_in_place_but_never_in_a_product():
    schedule = for_autograd(lower(layer_spec(3, 3)).schedule)
    sums = [step for step in schedule.of_kind(steps.Add) if step.name == "y"]
    assert [step.in_place for step in sums] == [False] + [True] * 10
    for step in schedule.of_kind(steps.Add):
        assert not step.in_place or isinstance(step.inputs[0], steps.Add)


@settings(max_examples=60)
@given(options, st.sampled_from(["mean", "sum"]), seeds)
@example(MANY_BIASES, "mean", 1)
def test_the_adjoint_in_each_input(options, aggregation, seed):
    schedule = lower(layer_spec(**options)).schedule
    backward = adjoint(schedule)
    machine, draw = setting(schedule, seed, aggregation)
    inputs = {step.name: draw(step) for step in schedule.inputs}
    dy = {f"d{step.name}": draw(step) for step in schedule.results}
    values = machine.values(schedule, inputs)
    saved = {step.name: value for step, value in values.items() if step.name}

    def paired(inputs):
        ys = zip(machine.run(schedule, inputs), dy.values(), strict=True)
        return sum((y * direction).sum() for y, direction in ys)

    # The schedule is affine in each input: <A v, dy> = <v, A^T dy>.
    gradients = machine.run(backward, saved | dy)
    for step, gradient in zip(schedule.inputs, gradients, strict=True):
        v = draw(step)
        moved = paired(inputs | {step.name: inputs[step.name] + v}) - paired(inputs)
        assert moved == pytest.approx((v * gradient).sum(), abs=1e-8)


def test_a_rewrite_drops_what_no_result_needs():
    schedule = lower(layer_spec(2, 2)).schedule

    def first_term_only(step, original):
        first = isinstance(step, steps.Add) and step.name == "y"
        return replace(step.inputs[0]) if first else step

    names = [step.name for step in schedule.rewritten(first_term_only).statements]
    assert names == ["x", "y", "y"]
