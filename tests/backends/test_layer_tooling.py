"""Layers under the tools that training code wraps around them."""

import inspect
from functools import partial

import numpy as np
import pytest
import torch
from layers import (
    assert_same,
    make,
    make_for,
    module,
    ragged_mask,
    sample,
    samples_for,
    with_gradients,
)
from torch import fx, nn
from torch.nn.utils.parametrize import register_parametrization
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

aten = torch.ops.aten
PRODUCTS = [aten.mm.default, aten.bmm.default, aten.addmm.default]
PUBLISHED = {"factorized": True, "exponents": True, "settings": {"typical_n": 4}}
VARIANTS = {
    "1to1": (1, 1, {}),
    "2to2": (2, 2, {}),
    "3to3": (3, 3, {}),
    "2to1": (2, 1, {"ops": "aa->a,ab->a"}),
    "orbit": (2, 2, {"basis": "orbit"}),
    "symmetric": (2, 2, {"symmetric": "output", "layout": "channels-first"}),
    "published": (2, 2, PUBLISHED),
}


@pytest.fixture(params=VARIANTS)
def layer(request):
    k1, k2, options = VARIANTS[request.param]
    return make(k1, k2, **options)


def selectively(run, *arguments):
    contexts = partial(create_selective_checkpoint_contexts, PRODUCTS)
    return checkpoint(run, *arguments, use_reentrant=False, context_fn=contexts)


@pytest.mark.parametrize("mask", [None, ragged_mask(3)], ids=["full", "masked"])
def test_selective_checkpointing_keeps_the_gradients(layer, mask):
    def run(x):
        return (layer(x, mask) / 20).tanh()

    x = sample(layer, 3, (4,))
    kept = with_gradients(layer, partial(selectively, run), x)
    assert_same(kept, with_gradients(layer, run, x))


def test_selective_checkpointing_of_a_signature():
    layer = make_for("node[n], edge[n,n], graph[]")
    x = samples_for(layer, {"n": 3})

    def run(edge):
        y = layer(x | {"edge": edge})
        return torch.cat([(part / 20).tanh().flatten() for part in y.values()])

    kept = with_gradients(layer, partial(selectively, run), x["edge"])
    assert_same(kept, with_gradients(layer, run, x["edge"]))


def test_forward_reads_each_parameter_once(layer):
    reads = []

    class Counted(nn.Module):
        def forward(self, parameter):
            reads.append(self)
            return parameter

    x, names = sample(layer, 3, (4,)), list(layer.state_dict())
    for name in names:
        register_parametrization(layer, name, Counted())
    reads.clear()
    layer(x, ragged_mask(3))
    assert len(reads) == len(set(reads)) == len(names)


@pytest.mark.parametrize("aggregation", ["mean", "sum"])
def test_an_orbit_layer_sends_nothing_to_the_device_after_its_first_call(aggregation):
    class Transfers(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            tensors = [t for t in args if isinstance(t, torch.Tensor)]
            self.count += any(t.is_cpu and t.dim() for t in tensors)
            return op(*args, **kwargs or {})

    layer = make(2, 2, basis="orbit", settings={"aggregation": aggregation})
    x = sample(layer, 3).to("meta")
    layer.to("meta")(x)
    with Transfers() as transfers:
        layer(x)
    assert transfers.count == 0
    with transfers:
        torch.tensor([0, 1]).to("meta")
    assert transfers.count > 0


@pytest.mark.parametrize("convert", [torch.Tensor.tolist, np.asarray])
def test_a_mask_that_is_no_tensor_is_named(layer, convert):
    x, mask = sample(layer, 3, (4,)), convert(ragged_mask(3))
    for run in layer.forward, layer.reference_forward:
        with pytest.raises(ValueError, match=f"mask.*{type(mask).__name__}"):
            run(x, mask)


@pytest.mark.parametrize(
    "k1, k2, options, shape",
    [
        (2, 2, {}, (1, 5, 7, 1)),
        (2, 0, {"basis": "orbit"}, (1, 5, 7, 1)),
        (2, 1, {"layout": "channels-first"}, (1, 5, 5, 7)),
        (3, 1, {}, (2, 3, 3, 1)),
        (2, 1, {}, (3, 3)),
    ],
)
def test_every_op_refuses_a_tensor_of_the_wrong_shape(k1, k2, options, shape):
    for op in module(k1, k2, **options).OPS.values():
        with pytest.raises(ValueError, match=str(shape)[1:-1]):
            op(torch.randn(shape))


@pytest.mark.filterwarnings("ignore")
def test_tracing_works_and_scripting_does_not():
    layer = make(2, 2)
    traced, x = torch.jit.trace(layer, sample(layer, 3)), sample(layer, 3)
    assert_same(traced(x), layer(x))
    with pytest.raises((ValueError, RuntimeError, torch.jit.frontend.FrontendError)):
        torch.jit.script(layer)


def test_under_fx_the_layer_is_a_leaf():
    class Tracer(fx.Tracer):
        def is_leaf_module(self, module, name):
            return hasattr(module, "op_names") or super().is_leaf_module(module, name)

    model = nn.Sequential(make(2, 2), nn.ReLU())
    x = sample(model[0], 3)
    assert_same(fx.GraphModule(model, Tracer().trace(model))(x), model(x))
    with pytest.raises(fx.proxy.TraceError):
        fx.symbolic_trace(model)


def test_thousands_of_biases_make_a_short_file():
    file = module(1, 8, ops="a->abcdefgh")
    layer = make(1, 8, channels=(1, 1), ops="a->abcdefgh")
    assert layer.bias.shape == (4140, 1) and len(set(file.BIAS_PATTERNS)) == 4140
    assert len(inspect.getsourcelines(file)[0]) < 400
    x = sample(layer, 2, (1,))
    y = layer(x) - (x @ layer.weight[0]).view(1, 2, *[1] * 8)
    for cell in (0,) * 8, (0, 1, 1, 0, 1, 0, 0, 0):
        # A bias counts where each of its letters has one value.
        rows = [
            len(set(zip(pattern, cell, strict=True))) == len(set(pattern))
            for pattern in file.BIAS_PATTERNS
        ]
        assert_same(y[0][cell], layer.bias[rows].sum(0))
