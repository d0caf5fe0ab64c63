"""Integer and bool features give what the same values give as floats."""

import pytest
import torch
from layers import assert_same, make_for, needs_compiler, on_dicts, samples_for
from ragged import Batch

pytestmark = pytest.mark.usefixtures("unformatted")
GRAPH = "node[n], edge[n,n], graph[] -> node[n], edge[n,n]"


@pytest.mark.parametrize("aggregation", ["mean", "max"])
@pytest.mark.parametrize(
    "signature, options",
    [
        (GRAPH, {}),
        (GRAPH, {"layout": "channels-first", "factorized": True}),
        (GRAPH, {"tuned": True}),
        pytest.param(GRAPH, {"native": True}, marks=needs_compiler),
        (GRAPH, {"storage": "packed"}),
        (GRAPH, {"storage": "sparse"}),
        ("[n,n] -> []", {"exponents": True}),
        ("[n,n] -> []", {"exponents": True, "storage": "sparse"}),
    ],
)
def test_each_input_may_be_integer_or_bool(signature, options, aggregation):
    settings = {"typical_n": 2} if "exponents" in options else {}
    settings["aggregation"] = aggregation
    layer = make_for(signature, settings=settings, **options)
    if "storage" in options:
        batch = Batch(layer, {"n": [3, 2]})
        x, where = batch.x, batch.packing
    else:
        x, where = samples_for(layer, {"n": 3}), torch.tensor([[1, 1, 1], [0, 1, 1]])
    floats = {name: (tensor > 0).double() for name, tensor in x.items()}
    expected = on_dicts(layer, floats, where)
    for names in *([name] for name in x), x:
        for dtype in torch.int64, torch.uint8, torch.bool:
            given = floats | {name: floats[name].to(dtype) for name in names}
            for run in layer, layer.reference_forward:
                assert_same(on_dicts(run, given, where), expected)
            assert all(given[name].dtype == dtype for name in names)
