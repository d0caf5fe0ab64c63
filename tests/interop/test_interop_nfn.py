"""Loading nfn's NPLinear, against nfn itself."""

import pytest
import torch
from layers import assert_same, make_for
from nfn.common import WeightSpaceFeatures, network_spec_from_wsfeat
from nfn.layers import HNPLinear, NPLinear

from permeq_codegen import PermeqError
from permeq_codegen.interop import load_peer_weights

ONE = "w1[out,inp], b1[out]"
THREE = "w1[h1,inp], b1[h1], w2[h2,h1], b2[h2], w3[out,h2], b3[out]"


def features(*widths):
    """In nfn's layout, [batch, channels, ...], by our names."""
    x = {}
    for i in range(1, len(widths)):
        x[f"w{i}"] = torch.randn(2, 2, widths[i], widths[i - 1]).double()
        x[f"b{i}"] = torch.randn(2, 2, widths[i]).double()
    return x


def weight_space(x):
    return WeightSpaceFeatures([*x.values()][::2], [*x.values()][1::2])


def peer(x, kind=NPLinear, **settings):
    return kind(network_spec_from_wsfeat(weight_space(x)), 2, 3, **settings).double()


@pytest.mark.parametrize(
    ("signature", "widths"),
    [
        (ONE, (4, 3)),
        (THREE, (2, 5, 4, 3)),
        ("b2[o], b1[h], w1[h,i], w2[o,h] -> w2[o,h], b2[o], w1[h,i], b1[h]", (3, 4, 2)),
    ],
)
def test_the_layer_computes_what_nfn_does(signature, widths):
    old = peer(features(*widths))
    layer = make_for(signature, layout="channels-first")
    state = {f"0.{key}": value for key, value in old.state_dict().items()}
    load_peer_weights(layer, state, "nfn", prefix="0", in_channels=2, io_embed=False)
    for x in features(*widths), features(*(width + 2 for width in widths)):
        y = old(weight_space(x))
        theirs = [tensor for pair in y for tensor in pair]
        assert_same(layer(x), dict(zip(x, theirs, strict=True)))


@pytest.mark.parametrize(
    ("widths", "settings", "arguments", "message"),
    [
        ((2, 3), {"io_embed": True}, {}, "add them to x yourself"),
        ((2, 3, 4), {}, {}, "also has layer_1.weight"),
        ((2, 3, 4), {"kind": HNPLinear}, {}, "another peer"),
        ((2, 3), {}, {"channels": (3, 3)}, r"\[3, 3, 1, 1\].*\[3, 2, 1, 1\]"),
        ((2, 3), {}, {"settings": {"aggregation": "sum"}}, "aggregation='mean'"),
    ],
)
def test_refusals(widths, settings, arguments, message):
    layer = make_for(ONE, layout="channels-first", **arguments)
    with pytest.raises(PermeqError, match=message):
        load_peer_weights(
            layer, peer(features(*widths), **settings).state_dict(), "nfn"
        )
