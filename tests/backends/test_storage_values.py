"""Packed and sparse layers against the oracle, values and gradients."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import assert_same, make_for
from oracle import tensors
from ragged import Batch, plain
from strategies import layer_options

SIZES = {"n": [3, 0, 1, 2], "m": [2, 2, 0, 3], "k": [1, 2, 2, 0]}
AGGREGATIONS = [
    {"aggregation": "sum"},
    {"aggregation": "sum", "reference_n": 3},
    {"aggregation": "mean"},
    {"aggregation": "max"},
]
STORAGES = ["packed", "sparse"]
pytestmark = pytest.mark.usefixtures("unformatted")


def check(signature, extra=None, sizes=SIZES, density=0.6, **options):
    orbit = options.get("basis") == "orbit"
    summing = make_for(signature, settings=AGGREGATIONS[0] | (extra or {}), **options)
    axes = (sets for side in tensors(summing) for sets in side.values())
    names = sorted({name for sets in axes for name in sets})
    sizes = {name: sizes[name] for name in names or "n"}
    count = 4 - orbit * (1 + (options["storage"] == "sparse"))
    for number, chosen in enumerate(AGGREGATIONS[:count]):
        if "reference_n" in chosen and not names:
            continue
        if "reference_n" in chosen and names[1:]:
            chosen = {**chosen, "reference_n": dict(zip(names, [3, 2], strict=False))}
        layer = make_for(signature, settings=chosen | (extra or {}), **options)
        batch = Batch(layer, sizes, density, number % 2)
        expected = batch.with_gradients(batch.expected())
        for run in layer, layer.reference_forward:
            found = batch.with_gradients(batch.result(run))
            # Mirror images tie for a maximum, and may share its gradient in any way.
            ties = layer.aggregation == "max" and layer.symmetric in ("input", "both")
            kept = slice(1 + len(batch.x), None) if ties else slice(None)
            assert_same([found[0], *found[kept]], [expected[0], *expected[kept]])


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("orders", [(0, 2), (1, 1), (2, 0), (2, 2), (3, 2), (1, 4)])
def test_orders(orders, storage):
    check(plain(*orders), storage=storage)


@pytest.mark.parametrize("storage", STORAGES)
def test_order_three_in_both_bases(storage):
    check(plain(3, 3), storage=storage, max_transfer=3, symmetric="output")
    check(plain(2, 3), storage=storage, basis="orbit")


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=12)
@given(data=st.data())
def test_random_signatures_and_options(storage, data):
    check(**data.draw(layer_options(storage=storage, layout="channels-last")))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    "orders, options",
    [
        ((2, 2), {"factorized": True}),
        ((0, 1), {}),
        ((1, 2), {"symmetric": "output"}),
        ((3, 1), {"factorized": True}),
    ],
)
def test_exponents(orders, options, storage):
    check(plain(*orders), {"typical_n": 2}, storage=storage, exponents=True, **options)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("sizes, density", [([0, 0], 1), ([2, 3], 0), ([2, 3], 1)])
def test_no_entities_no_cells_and_every_cell(sizes, density, storage):
    check(plain(2, 2), sizes={"n": sizes}, density=density, storage=storage)
