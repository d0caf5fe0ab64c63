"""`copy_weights` keeps the function the same, or refuses."""

import sys
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import on_dicts, samples_for

from permeq_codegen import PermeqError, load
from permeq_codegen.interop import copy_weights

SUM = {"aggregation": "sum"}
MEAN = {"aggregation": "mean"}
MAX = {"aggregation": "max"}
FIXED = {"aggregation": "sum", "reference_n": 7}
ORBIT = {"basis": "orbit"}
SUBSET = {"ops": "ab->ba,aa->bc,ab->ca"}
THREE = {"k1": 1, "k2": 3}
FACTORS = {"factorized": True}
POWERS = {"exponents": True, "typical_n": 4}
GRAPH = {"signature": "node[n], edge[n,n] -> edge[n,n], graph[]"}
NODES = {"signature": "node[n] -> edge[n,n]"}
SETS = {"signature": "[n,n,m] -> [m,n]"}


@cache
def layer_class(k1, k2, **options):
    orders = () if "signature" in options else (k1, k2)
    return load(*orders, class_name="Layer", **options).Layer


def build(k1=2, k2=2, out_channels=3, **options):
    names = ("aggregation", "reference_n", "bias", "typical_n")
    arguments = {name: options.pop(name) for name in names if name in options}
    cls = layer_class(k1, k2, **dict(sorted(options.items())))
    layer = cls(2, out_channels, dtype=torch.float64, **arguments)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def agree(source, target, n):
    """Whether the target gives the source's outputs, whatever else it is fed."""
    x = samples_for(source, {"n": n, "m": n + 1})
    size = {"n": n} if getattr(source, "k1", None) == 0 else {}
    more = samples_for(target, {"n": n, "m": n + 1}) | x
    theirs, ours = on_dicts(source, x, **size), on_dicts(target, more, **size)
    return all(
        torch.allclose(y, ours[k], rtol=1e-9, atol=1e-9) for k, y in theirs.items()
    )


def test_a_products_prime_ops_grow_into_all_its_ops():
    options = {"signature": "gate[n,n] * node[n] -> [n]"}
    source, target = (
        layer_class(None, None, prime=prime, **options)({"gate": 1, "node": 2}, 3)
        for prime in (True, False)
    )
    assert not agree(source.double(), target.double(), 3)
    copy_weights(source, target)
    assert agree(source, target, 3)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (
            {"signature": "x[n] * x[n] -> [n,n]"} | FIXED,
            {"signature": "x[n] * x[n] -> [n,n]"} | SUM,
        ),
        (SUBSET | MEAN, MEAN),
        (SUBSET | MAX, MAX),
        (SUBSET | {"bias": False}, {}),
        (SUBSET | ORBIT | MEAN, ORBIT | MEAN),
        (SUBSET | ORBIT | FIXED, SUM),
        ({"symmetric": "input"}, {}),
        ({"symmetric": "output"} | MAX, MAX),
        ({"symmetric": "both"} | SUM, {"symmetric": "input"} | ORBIT | SUM),
        (THREE | {"symmetric": "both"}, THREE),
        (THREE | ORBIT | FIXED, THREE | FIXED),
        (FACTORS, {}),
        (SUBSET | FACTORS | FIXED, FACTORS | ORBIT | SUM),
        ({}, POWERS),
        (POWERS, POWERS | {"typical_n": 9}),
        (SUBSET | POWERS | FACTORS | FIXED, POWERS | FACTORS | SUM),
        (POWERS | FACTORS | {"symmetric": "both"} | MAX, POWERS | MAX),
        (NODES, GRAPH),
        (GRAPH | FACTORS | {"symmetric": "both"}, GRAPH),
        (GRAPH | ORBIT | FIXED, GRAPH | SUM),
        (SETS | SUM | {"reference_n": {"m": 3}}, SETS | ORBIT | SUM),
        (SETS | {"symmetric": "input"}, SETS),
        ({"k1": 0} | MEAN, {"k1": 0} | ORBIT | MEAN),
    ],
)
def test_the_function_is_kept_at_every_size(source, target):
    source, target = build(**source), build(**target)
    assert not agree(source, target, 4)
    copy_weights(source, target)
    assert all(agree(source, target, n) for n in (1, 3, 6))


FORMS = st.builds(
    dict.__or__, st.sampled_from([{}, ORBIT]), st.sampled_from([SUM, MEAN, FIXED])
)


@settings(max_examples=30)
@given(st.sampled_from([(2, 1), (2, 2)]), FORMS, FORMS, st.integers(1, 6))
def test_any_two_forms_agree_at_a_given_size(orders, first, second, n):
    source, target = build(*orders, **first), build(*orders, **second)
    copy_weights(source, target, n=n)
    assert agree(source, target, n)


def test_a_mean_layer_changes_basis_for_one_size_only():
    source, target = build(), build(**ORBIT)
    with pytest.raises(PermeqError, match="pass n="):
        copy_weights(source, target)
    copy_weights(source, target, n=5)
    assert agree(source, target, 5) and not agree(source, target, 6)


@pytest.mark.parametrize(
    ("source", "target", "n"),
    [(POWERS | FACTORS, ORBIT, 5), (SETS, SETS | ORBIT | SUM, {"n": 5, "m": 6})],
)
def test_exponents_and_several_sets_at_one_size(source, target, n):
    source, target = build(**source), build(**target)
    copy_weights(source, target, n)
    assert agree(source, target, 5) and not agree(source, target, 6)


@pytest.mark.parametrize("n", [5, {"n": 5}, {"n": 5, "k": 6}, {"n": 5, "m": 0}])
def test_each_set_that_matters_needs_its_own_size(n):
    with pytest.raises(PermeqError, match="n must be|pass n= for n, m"):
        copy_weights(build(**SETS), build(**SETS | SUM), n)


def test_factors_and_exponents_are_kept_as_they_are():
    source = build(**FACTORS | POWERS)
    target = build(**FACTORS | POWERS, layout="channels-first")
    copy_weights(source, target)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("storage", ["packed", "sparse"])
def test_a_dense_layer_into_another_storage(storage):
    source, target = build(**SUBSET | FIXED), build(**SUM, storage=storage)
    copy_weights(source, target)
    stored = (torch.rand(4, 4) < 0.5) | (storage == "packed")
    cells = [stored.nonzero().T] * (storage == "sparse")
    packing = sys.modules[type(target).__module__].Packing([4], *cells)
    x = torch.randn(4, 4, 2, dtype=torch.float64) * stored[..., None]
    torch.testing.assert_close(target(x[stored], packing), source(x)[stored])


def test_no_size_turns_a_sparse_mean_into_a_sparse_sum():
    with pytest.raises(PermeqError, match="number of stored cells"):
        copy_weights(build(storage="sparse"), build(**SUM, storage="sparse"), n=4)


def test_exponents_of_0_need_none_in_the_target():
    source, target = build(**POWERS), build()
    torch.nn.init.zeros_(source.exponent)
    copy_weights(source, target)
    assert agree(source, target, 7)


def test_a_subset_survives_a_round_trip_through_the_other_basis():
    start, end = build(**SUBSET | SUM).float(), build(**SUBSET | SUM)
    middle = build(**ORBIT | FIXED).float()
    copy_weights(start, middle)
    copy_weights(middle, end)
    torch.testing.assert_close(end.float().state_dict(), start.state_dict())


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ({}, SUBSET, "lacks: aa->bb, .* and 4 more"),
        (SUBSET | SUM, SUBSET | ORBIT | SUM, "lacks"),
        ({}, {"k2": 1}, "is a 2->2 layer, but .* is 2->1"),
        ({}, {"out_channels": 4}, "maps 2 channels to 3, but .* 2 to 4"),
        ({}, {"bias": False}, "bias=True"),
        ({}, {"symmetric": "input"}, "symmetric input"),
        (MEAN, SUM, "aggregation='mean'"),
        (MAX, SUM, "maxima"),
        ({}, FACTORS | POWERS, "no exact factors"),
        (POWERS, {}, "--exponents.*typical_n=4; or pass n="),
        (FACTORS | POWERS, FACTORS | POWERS | {"typical_n": 5}, "typical_n=4"),
        (GRAPH, NODES, r"without the input edge\[n,n\]"),
        (GRAPH, GRAPH | {"exclude_ops": "node[*]->graph[*]"}, r"lacks: node\[a\]->gr"),
        (GRAPH, GRAPH | {"out_channels": {"edge": 3, "graph": 1}}, "2 to 1 in node"),
    ],
)
def test_refusals_give_the_reason_and_change_nothing(source, target, message):
    target = build(**target)
    before = {key: value.clone() for key, value in target.state_dict().items()}
    with pytest.raises(PermeqError, match=message):
        copy_weights(build(**source), target)
    torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)


def test_only_generated_layers_with_stored_weights_are_accepted():
    with pytest.raises(PermeqError, match="source must be .* got Linear"):
        copy_weights(torch.nn.Linear(2, 3), build())
    with pytest.raises(PermeqError, match="no stored weight"):
        copy_weights(build(), torch.nn.utils.parametrizations.weight_norm(build()))
    with pytest.raises(PermeqError, match="source has no stored weight"):
        copy_weights(build().to("meta"), build())
