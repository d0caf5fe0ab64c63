"""The passes of --tuned, run by the NumPy interpreter."""

from itertools import permutations

import numpy as np
from hypothesis import example, given, settings
from interpreter import Interpreter
from test_program import MANY_BIASES, options, seeds, setting

from permeq_codegen.program.adjoint import adjoint
from permeq_codegen.program.lower import lower
from permeq_codegen.program.overwriting import Clear, joined, named, overwriting
from permeq_codegen.program.pairings import Paired, fused
from permeq_codegen.program.program import reads
from permeq_codegen.program.steps import Add
from permeq_codegen.spec.layer import layer_spec


class InMemory(Interpreter):
    """Sums and masks in place really overwrite, so that views see it as well."""

    def add(self, step, a, b):
        return np.add(a, b, out=a if step.in_place else None)

    def clear(self, step, x):
        x[...] = self.mask(step, x)
        return x

    def copy(self, step, x):
        return x.copy()

    def slice(self, step, x):
        if step.type.rows:
            return super().slice(step, x)
        channels = step.inputs[0].type.channels
        return x[
            ..., self.width(channels[: step.start]) : self.width(channels[: step.stop])
        ]

    target = slice

    def place(self, step, x):
        if step.whole.count:
            return super().place(step, x)
        y = np.zeros(self.shape(step.type))
        y[..., step.start * x.shape[-1] : step.stop * x.shape[-1]] = x
        return y

    def paired(self, step, x, w):
        stack = np.concatenate([x.transpose(*p, -1) for p in pairings(x)], -1)
        return np.concatenate([stack @ own for own in np.split(w, step.targets)], -1)

    def pairedadjoint(self, step, x, w, dy):
        w = w.reshape(-1, len(pairings(x)), x.shape[-1], w.shape[-1])
        return sum(
            (dy @ np.concatenate(w[:, i], -1).T).transpose(*np.argsort(p), -1)
            for i, p in enumerate(pairings(x))
        )

    def pairedgram(self, step, x, w, dy):
        stack = np.concatenate([x.transpose(*p, -1) for p in pairings(x)], -1)
        targets = np.split(dy, dy.shape[-1] // w.shape[-1], -1)
        return np.concatenate([self.gram(step, stack, own) for own in targets])


def pairings(x):
    return list(permutations(range(x.ndim - 1)))


def assert_names_last(program):
    """No statement reads a value whose name a later one has taken."""
    holder = {step.name: step for step in program.inputs}
    for step in program.statements:
        assert all(holder[source.name] is source for source in reads(step)), step.name
        holder[step.name] = step


@settings(max_examples=60)
@given(options, seeds)
@example(MANY_BIASES, 1)
@example({"signature": "[n,n,n]"}, 1)
@example({"signature": "[n,n]", "ops": "aa->aa"}, 1)
def test_the_passes_keep_the_value_and_the_gradients(options, seed):
    schedule = lower(layer_spec(**options)).schedule
    plain, draw = setting(schedule, seed, "mean")
    machine = InMemory(plain.masks, plain.widths)
    inputs = {step.name: draw(step) for step in schedule.inputs}
    dy = {f"d{step.name}": draw(step) for step in schedule.results}
    for value in (inputs | dy).values():
        value.flags.writeable = False

    def saved(program):
        values = machine.values(program, inputs)
        return dy | {step.name: value for step, value in values.items() if step.name}

    def assert_equal(program, given, expected):
        assert_names_last(program)
        for y, wanted in zip(machine.run(program, given), expected, strict=True):
            np.testing.assert_allclose(y, wanted, atol=1e-9)

    ys, forward = plain.run(schedule, inputs), fused(schedule)
    assert_equal(forward, inputs, ys)
    assert_equal(overwriting(named(forward), own_results=True), inputs, ys)
    gradients = plain.run(adjoint(schedule), saved(schedule))
    backward = named(joined(adjoint(forward)))
    assert_equal(overwriting(backward, own_results=False), saved(forward), gradients)


def test_3to3_has_two_paired_multiplies_and_no_sum_out_of_place():
    schedule = fused(lower(layer_spec(3, 3)).schedule)
    assert [step.targets for step in schedule.of_kind(Paired)] == [6, 1]
    schedule = overwriting(schedule, own_results=True)
    assert all(step.in_place for step in schedule.of_kind(Add))
    assert isinstance(schedule.results[0], Clear)
