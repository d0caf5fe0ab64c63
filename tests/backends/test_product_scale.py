"""What the manual says of a product layer's initial scale, its work and its cost."""

import inspect

import pytest
import torch

from permeq_codegen import load
from permeq_codegen.program.cost import BATCH, IN, N, layer_costs
from permeq_codegen.spec.selection import select

MATRICES = "left[n,n] * right[n,n] -> [n,n]"
MATRIX_PRODUCT = {"ops": "left[ab]*right[bc]->[ac]"}


@pytest.mark.parametrize(
    "options, settings, centred, low, high",
    [
        ({"ops": "left[ab]*right[ab]->[ab]"}, {}, True, 0.8, 1.25),
        (MATRIX_PRODUCT, {}, False, 0.7, 1.4),
        (MATRIX_PRODUCT, {}, True, 0.8 / 16, 1.25 / 16),
        (MATRIX_PRODUCT, {"aggregation": "sum", "reference_n": 4}, True, 0.8, 1.25),
        ({"prime": True}, {}, True, 0.45, 1),
        ({}, {}, True, 0.45, 1),
    ],
)
def test_the_initial_mean_square(options, settings, centred, low, high):
    torch.manual_seed(0)
    layer = load(signature=MATRICES, **options).PermEqLayer(32, 128, **settings)
    draw = torch.randn if centred else torch.ones
    y = layer({name: draw(2, 16, 16, 32) for name in ("left", "right")})
    assert low < y.square().mean() < high


@pytest.mark.parametrize("storage", ["dense", "packed", "sparse"])
def test_each_weight_is_multiplied_once(storage):
    source = inspect.getsource(
        load(signature=MATRICES, prime=True, storage=storage)._schedule
    )
    for row in 0, 1:
        assert source.count(f'weight["left_times_right_to_y"][{row}]') == 1


def test_of_203_ops_only_the_matrix_products_cost_n_cubed():
    """The eight are four contractions, each read in both orders."""
    cost = layer_costs(select(signature=MATRICES)).fast
    assert cost.flops.expand().coeff(N, 3) == 4 * 2 * BATCH * IN
    assert cost.activations.as_poly(N).degree() == 2


def test_three_factors_are_contracted_in_pairs():
    chain = {
        "signature": "a[n,n] * b[n,n] * c[n,n] -> [n,n]",
        "ops": "a[ab]*b[bc]*c[cd]->[ad]",
    }
    assert layer_costs(select(**chain)).fast.flops.as_poly(N).degree() == 3
