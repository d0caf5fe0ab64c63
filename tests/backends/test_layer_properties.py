"""Every option at once, drawn at random and compared with the oracle."""

import oracle
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from layers import assert_same, make, poisoned, sample, size, with_gradients

from permeq_codegen import PermeqError

pytestmark = pytest.mark.usefixtures("unformatted")

AGGREGATIONS = [
    {"aggregation": "mean"},
    {"aggregation": "sum"},
    {"aggregation": "sum", "reference_n": 2.5},
    {"aggregation": "max"},
]


@st.composite
def layers(draw):
    k1 = draw(st.integers(0, 4))
    k2 = draw(st.integers(0, min(4, 5 - k1)))
    names = st.lists(st.sampled_from(sorted(oracle.all_names(k1, k2))), min_size=1)
    basis = draw(st.sampled_from(["diagram", "orbit"]))
    options = {
        "basis": basis,
        "layout": draw(st.sampled_from(["channels-last", "channels-first"])),
        "symmetric": draw(st.sampled_from([None, None, "input", "output", "both"])),
        "tuned": draw(st.sampled_from([False, False, True, "large"])),
    }
    subset = draw(st.sampled_from([None, "ops", "exclude_ops", "max_transfer"]))
    if subset:
        options[subset] = draw(st.integers(0, 2) if subset == "max_transfer" else names)
    aggregation = draw(st.sampled_from(AGGREGATIONS[: 3 if basis == "orbit" else 4]))
    try:
        return make(
            k1, k2, settings={"bias": draw(st.booleans()), **aggregation}, **options
        )
    except PermeqError as error:
        assume("no op is left" not in str(error))
        raise


def shared_out(layer, gradient):
    first = layer.layout == "channels-first"
    return oracle.symmetrised(gradient.movedim(1, -1) if first else gradient, layer.k1)


@settings(max_examples=120)
@given(layers(), st.integers(1, 4), st.booleans(), st.integers(0, 2**16))
def test_any_layer_equals_the_oracle(layer, n, masked, seed):
    torch.manual_seed(seed)
    x = sample(layer, n, (3,))
    mask = torch.rand(3, n) < 0.7 if masked else None
    expected = with_gradients(
        layer, lambda x: oracle.layer_output(layer, x, mask, n), x
    )
    if masked:
        x = poisoned(layer, x, mask, torch.nan)
    # The equal entries of a symmetric input share a maximum's gradient at will,
    # so only their total counts.
    tied = layer.aggregation == "max" and layer.symmetric in ("input", "both")
    if tied:
        expected[1] = shared_out(layer, expected[1])
    for method in layer.forward, layer.reference_forward:
        actual = with_gradients(
            layer, lambda x, f=method: f(x, mask, **size(layer, n)), x
        )
        if tied:
            actual[1] = shared_out(layer, actual[1])
        assert_same(actual, expected)
