"""Programs, run by the NumPy interpreter: the lowering, the passes and the adjoint."""

from types import SimpleNamespace

import oracle
import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from programs import MANY_BIASES, Trial, options, seeds, stacked_program

from permeq_codegen.api import import_source
from permeq_codegen.backends.python.library import Library
from permeq_codegen.backends.python.splitting import split_parameters
from permeq_codegen.backends.torch.dense import Dense
from permeq_codegen.program import steps
from permeq_codegen.program.adjoint import adjoint
from permeq_codegen.program.lower import lower
from permeq_codegen.program.passes import (
    for_autograd,
    in_place,
    merged_chains,
    multiplies_last,
)
from permeq_codegen.program.program import Program, chain
from permeq_codegen.program.stacking import stacked
from permeq_codegen.program.storage import pooled_once, stored_as_cells, written_once
from permeq_codegen.spec.layer import layer_spec


@settings(max_examples=120)
@given(options, st.sampled_from(["mean", "sum", "max"]), seeds)
@example(MANY_BIASES, "mean", 1)
@example({**MANY_BIASES, "basis": "orbit"}, "mean", 1)
def test_a_program_equals_the_oracle(options, aggregation, seed):
    spec = layer_spec(**options)
    selection, program = spec.selection, lower(spec)
    if selection.basis == "orbit" and aggregation == "max":
        aggregation = "sum"
    trial = Trial(seed, aggregation)
    values = trial.given(program)
    layer = SimpleNamespace(
        signature=str(selection.signature),
        op_names=[term.name for term in selection.terms],
        bias_patterns=selection.bias_names,
        basis=selection.basis,
        layout=spec.layout,
        symmetric=selection.symmetric,
        aggregation=aggregation,
        reference_n=None,
        typical_n=trial.typical_n,
        **{p.key: torch.tensor(values[p]) for p in program.of_kind(steps.Parameter)},
    )
    tensors = zip(selection.signature.inputs, program.inputs, strict=True)
    expected = oracle.layer_outputs(
        layer,
        {tensor.name: torch.tensor(values[x])[None] for tensor, x in tensors},
        {name: torch.tensor(mask)[None] for name, mask in trial.masks.items()},
    )
    trial.check(program, values, [y[0] for y in expected.values()])


@settings(max_examples=200)
@given(options, seeds)
@example(MANY_BIASES, 1)
def test_each_pass_keeps_the_value(options, seed):
    spec, trial = layer_spec(**options), Trial(seed)
    signature, schedule = spec.selection.signature, lower(spec).schedule
    values = trial.draw(schedule.inputs)
    expected = trial.run(schedule, values)
    trial.check(merged_chains(schedule), values, expected)
    schedule = stacked(schedule, signature)
    for change in multiplies_last, in_place, for_autograd, split_parameters:
        trial.check(change(schedule), values, expected)


@settings(max_examples=200)
@given(options, st.booleans(), seeds)
@example(MANY_BIASES, True, 1)
def test_storing_as_cells_keeps_the_value_where_every_cell_is(options, sparse, seed):
    program, trial = stacked_program(**options), Trial(seed)
    stored = stored_as_cells(program, layer_spec(**options).selection.signature, sparse)
    values = trial.given(program)
    expected = trial.run(program, values)
    same = dict(zip(trial.given(stored), values.values(), strict=True))
    found = dict(trial.values(stored, same))
    trial.check(stored, same, expected)
    schedule = stored.schedule
    joined = pooled_once(written_once(for_autograd(schedule)))
    inputs = {step: found[step] for step in schedule.inputs}
    trial.check(joined, inputs, [found[y] for y in schedule.results])


def test_full_size_sums_are_in_place_but_never_in_a_multiply():
    schedule = for_autograd(stacked_program(k1=3, k2=3).schedule)
    _, *sums = chain(schedule.results[0].inputs[0])
    assert [step.in_place for step in sums] == [False] + [True] * 10
    for step in schedule.sums:
        assert not step.in_place or step.into.into


def check_adjoint(trial, program, values):
    """A program is affine in each input, so <A v, dy> = <v, A^T dy>."""
    backward = adjoint(program)
    dy = trial.draw(backward.inputs[: len(program.results)])
    saved = trial.values(program, values) | dy

    def paired(values):
        ys = zip(trial.run(program, values), dy.values(), strict=True)
        return sum((y * direction).sum() for y, direction in ys)

    gradients = trial.run(backward, saved)
    for step, gradient in zip(program.inputs, gradients, strict=True):
        (v,) = trial.draw([step]).values()
        # A central difference is exact up to the second degree.
        ahead, behind = (paired(values | {step: values[step] + s * v}) for s in (1, -1))
        assert (ahead - behind) / 2 == pytest.approx((v * gradient).sum(), abs=1e-7)
    return backward, {step: saved[step] for step in backward.inputs}


@settings(max_examples=100)
@given(options, st.sampled_from(["mean", "sum"]), st.booleans(), seeds)
@example(MANY_BIASES, "mean", True, 1)
def test_the_adjoint_applies_to_its_own_result(options, aggregation, stack, seed):
    program = stacked_program(**options) if stack else lower(layer_spec(**options))
    trial, schedule = Trial(seed, aggregation), program.schedule
    state = schedule, trial.draw(schedule.inputs)
    for _ in range(2):
        state = check_adjoint(trial, *state)


@st.composite
def single_updates(draw):
    """A program of one update that no layer has: any factors, at any indices."""
    indices = st.lists(st.integers(0, 3), max_size=3).map(tuple)
    target, *sources = draw(st.lists(indices, min_size=2, max_size=4))

    def kind(index):
        return steps.Type(tuple("nmnk"[v] for v in index), ((steps.Width("in"),),))

    inputs = tuple(
        steps.Input(kind(index), name=steps.Name(f"x{at}"))
        for at, index in enumerate(sources)
    )
    factors = tuple(map(steps.Factor, inputs, map(steps.Index, sources)))
    update = steps.Update(
        steps.Index(target), factors, draw(st.sampled_from([(), ("n",)]))
    )
    y = steps.Sum(kind(target), (update,), name=steps.Name("y"))
    return Program(inputs, (y,), (y,))


@settings(max_examples=100)
@given(single_updates(), seeds)
def test_any_update_has_an_adjoint_of_every_order(program, seed):
    trial = Trial(seed)
    state = program, trial.draw(program.inputs)
    for _ in range(2):
        state = check_adjoint(trial, *state)


@settings(max_examples=100)
@given(single_updates(), seeds)
def test_any_update_but_a_contraction_prints_as_pytorch(program, seed):
    (y,), trial, library = program.results, Trial(seed, padded=False), Library(88)
    first, *others = ({*factor.at.entities} for factor in y.updates[0].factors)
    assume(not y.updates[0].scales and first.issuperset(set().union(*others)))
    code = Dense(library, layer_spec(signature="[n,m,k]")).expression(y)
    values = trial.draw(program.inputs)
    names = {str(x.name): torch.tensor(value) for x, value in values.items()}
    names["n"] = {s: SimpleNamespace(size=len(mask)) for s, mask in trial.masks.items()}
    helpers = vars(import_source(library.imports() + library.helpers()))
    trial.check(program, values, [eval(code, helpers | names)])


def test_a_pass_refuses_a_step_that_it_does_not_know():
    program = lower(layer_spec(2, 2, exponents=True))
    with pytest.raises(TypeError, match="takes sums, not Parameter"):
        adjoint(program)

    class Square(steps.Step):
        pass

    (x,) = program.inputs
    y = Square(x.type, arguments=(x,), name=steps.Name("y"))
    signature = layer_spec(2, 2).selection.signature
    with pytest.raises(TypeError, match="Square cannot be stored"):
        stored_as_cells(Program((x,), (y,), (y,)), signature, sparse=False)


def test_a_rewrite_drops_what_no_result_needs():
    schedule = stacked_program(k1=2, k2=2).schedule
    first_terms = schedule.with_sums(lambda step, original: step.into or step)
    assert [str(step.name) for step in first_terms.statements] == ["x", "y", "y"]
