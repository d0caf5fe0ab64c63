"""The CPU's kernels, run by the NumPy interpreter, with no compiler."""

from hypothesis import example, given, settings
from hypothesis import strategies as st
from programs import Trial, assert_all_close, options, seeds

from permeq_codegen.program.adjoint import adjoint
from permeq_codegen.program.fusion import Mix, Sweep, fuse, fuse_adjoint
from permeq_codegen.program.lower import lower
from permeq_codegen.program.steps import SCHEDULE, Fold
from permeq_codegen.spec.layer import layer_spec


@settings(max_examples=300)
@given(options, st.sampled_from(["mean", "sum"]), seeds)
@example({"signature": "[n,n,n]"}, "mean", 1)
@example({"signature": "[n,m,n] -> [m,n,n]"}, "mean", 1)
def test_kernels_give_the_value_and_the_gradients(options, aggregation, seed):
    schedule = lower(layer_spec(**options)).schedule
    trial, forward = Trial(seed, aggregation, padded=False), fuse(schedule)
    inputs = trial.draw(schedule.inputs)
    dy = list(trial.draw(schedule.results).values())
    assert_all_close(trial.run_kernels(forward, inputs), trial.run(schedule, inputs))

    trial.run_kernels(forward, inputs)
    kept, backward, plain = trial.found, fuse_adjoint(forward), adjoint(schedule)
    kept |= dict(zip(backward.program.inputs, dy, strict=False))
    saved = trial.values(schedule, inputs) | dict(zip(plain.inputs, dy, strict=False))
    actual = trial.run_kernels(backward, kept, schedule.inputs)
    assert_all_close(actual, trial.run(plain, saved))


@settings(max_examples=50)
@given(options, seeds)
def test_kernels_average_a_symmetric_output(options, seed):
    options = options | {"symmetric": "output", "ops": None, "exclude_ops": None}
    program = lower(layer_spec(**options)).rewritten(
        lambda step, _: step.inputs[0] if isinstance(step, Fold) else step
    )
    program, trial = program.part([*SCHEDULE, "finish"]), Trial(seed, padded=False)
    inputs = trial.draw(program.inputs)
    assert_all_close(
        trial.run_kernels(fuse(program), inputs), trial.run(program, inputs)
    )


def test_2to2_reads_x_in_one_sweep_and_has_one_block_for_each_kappa():
    kernels = fuse(lower(layer_spec(2, 2)).schedule).kernels
    assert [len(k.sums) for k in kernels if isinstance(k, Sweep)] == [2, 1, 1]
    assert [len(k.block.sets) for k in kernels if isinstance(k, Mix)] == [0, 1, 2]
