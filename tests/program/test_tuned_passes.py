"""The passes of --tuned, run by the NumPy interpreter."""

from hypothesis import example, given, settings
from hypothesis import strategies as st
from programs import MANY_BIASES, Trial, options, seeds

from permeq_codegen.program.adjoint import adjoint
from permeq_codegen.program.lower import lower
from permeq_codegen.program.overwriting import overwriting, paired_apart
from permeq_codegen.program.pairings import is_paired, paired
from permeq_codegen.program.passes import merged_chains
from permeq_codegen.program.program import reads
from permeq_codegen.program.stacking import stacked
from permeq_codegen.spec.layer import layer_spec


def tuned(**options):
    """The schedule of one update for each op, and that with its pairings joined."""
    spec = layer_spec(**options)
    schedule = lower(spec).schedule
    return schedule, stacked(schedule, spec.selection.signature, paired(schedule))


def assert_names_last(program):
    """No statement reads a value whose name a later one has taken."""
    holder = {step.name: step for step in program.inputs}
    for step in program.statements:
        assert all(holder[source.name] is source for source in reads(step)), step.name
        holder[step.name] = step


@settings(max_examples=200)
@given(options, st.booleans(), seeds)
@example(MANY_BIASES, True, 1)
@example({"signature": "[n,n,n]"}, True, 1)
@example({"signature": "[n,n]", "ops": "aa->aa"}, False, 1)
def test_the_passes_keep_the_value_and_the_gradients(options, padded, seed):
    schedule, forward = tuned(**options)
    trial = Trial(seed, padded=padded, overwrites=True)
    inputs = trial.draw(schedule.inputs)
    dy = list(trial.draw(schedule.results).values())

    def gradients(forward, backward):
        saved = trial.values(forward, inputs)
        return saved | dict(zip(backward.inputs, dy, strict=False))

    ys, plain = trial.run(schedule, inputs), adjoint(schedule)
    expected = trial.run(plain, gradients(schedule, plain))
    backward = paired_apart(merged_chains(adjoint(forward), only_parts=True))
    for program, values, wanted in (
        (forward, inputs, ys),
        (overwriting(forward, new_results=True), inputs, ys),
        (overwriting(backward, False), gradients(forward, backward), expected),
    ):
        assert_names_last(program)
        trial.check(program, values, wanted)


def test_3to3_has_two_paired_multiplies_and_no_sum_out_of_place():
    _, schedule = tuned(k1=3, k2=3)
    targets = [len(s.type.channels[0]) for s in schedule.steps if is_paired(s)]
    assert targets == [6, 1]
    schedule = overwriting(schedule, new_results=True)
    assert all(step.in_place for step in schedule.sums if step.into)
    assert schedule.results[0].in_place
