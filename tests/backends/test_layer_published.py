"""--factorized and --exponents."""

from functools import partial

import oracle
import pytest
import torch
from layers import (
    assert_same,
    make,
    module,
    poisoned,
    ragged_mask,
    sample,
    size,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("unformatted")

OPTIONS = pytest.mark.parametrize(
    "factorized, exponents", [(True, False), (False, True), (True, True)]
)


@OPTIONS
@pytest.mark.parametrize(
    "k1, k2, aggregation",
    [(2, 2, "mean"), (2, 2, "max"), (3, 2, "sum"), (1, 0, "mean"), (0, 2, "mean")],
)
def test_every_parameter_gets_its_gradient(k1, k2, aggregation, factorized, exponents):
    settings = {"aggregation": aggregation} | ({"typical_n": 2.5} if exponents else {})
    layer = make(k1, k2, settings=settings, factorized=factorized, exponents=exponents)
    x = sample(layer, 3, (4,))
    for mask in None, ragged_mask(3):
        expected = with_gradients(
            layer, lambda x, mask=mask: oracle.layer_output(layer, x, mask, 3), x
        )
        assert all(gradient.any() for gradient in expected)
        given = x if mask is None else poisoned(layer, x, mask, torch.nan)
        for method in layer.forward, layer.reference_forward:
            run = partial(method, mask=mask, **size(layer, 3))
            assert_same(with_gradients(layer, run, given), expected)


@OPTIONS
@pytest.mark.parametrize("k1, k2", [(2, 2), (2, 1)])
def test_the_initial_scale_is_the_plain_layers(k1, k2, factorized, exponents):
    def gain(settings, **options):
        kind = getattr(module(k1, k2, **options), f"PermEq{k1}to{k2}")
        x = torch.randn(4, *[12] * k1, 256)
        return kind(256, 256, **settings)(x).square().mean().item()

    settings = {"typical_n": 50} if exponents else {}
    found = gain(settings, factorized=factorized, exponents=exponents)
    assert found == pytest.approx(gain({}), rel=0.2)


def test_the_parameters():
    kind = module(2, 2, factorized=True, exponents=True).PermEq2to2
    layer = kind(35, 60, typical_n=49)
    assert {name: p.shape for name, p in layer.state_dict().items()} == {
        "in_scale": (15, 35),
        "out_scale": (15, 60),
        "in_mix": (35, 60),
        "out_mix": (35, 60),
        "exponent": (13, 35),
        "bias": (2, 60),
    }
    assert not layer.exponent.any()
    ninth = (
        layer.in_scale[9][:, None] * layer.in_mix + layer.out_scale[9] * layer.out_mix
    )
    assert_same(layer.weight[9], ninth)
    with pytest.raises(TypeError, match="typical_n"):
        kind(35, 60)
    with pytest.raises(ValueError, match="typical_n"):
        kind(35, 60, typical_n=0)
