"""Autograd, torch.func, copying and storing, on default and tuned files."""

import copy
import pickle

import pytest
import torch
import torch.utils.checkpoint
from layers import FILES, assert_same, make, ragged_mask, sample
from safetensors.torch import load, save
from torch import func

pytestmark = pytest.mark.usefixtures("unformatted")

VARIANTS = {
    "2to2": (2, 2, {}),
    "3to3": (3, 3, {}),
    "orbit": (2, 2, {"basis": "orbit", "layout": "channels-first"}),
    "max": (2, 1, {"settings": {"aggregation": "max"}}),
    "subset": (1, 2, {"ops": "a->ba", "symmetric": "output"}),
}


@pytest.fixture(params=FILES)
def tuned(request):
    return request.param


@pytest.fixture(params=VARIANTS)
def layer(request, tuned):
    k1, k2, options = VARIANTS[request.param]
    return make(k1, k2, channels=(2, 1), tuned=tuned, **options)


@pytest.fixture(params=[False, True], ids=["full", "masked"])
def mask(request):
    return ragged_mask(3) if request.param else None


@pytest.fixture
def x(layer):
    return sample(layer, 3, (4,))


def functional(layer, mask):
    def call(x, weight, bias):
        return func.functional_call(layer, {"weight": weight, "bias": bias}, (x, mask))

    return call


def test_gradcheck(layer, x, mask):
    call, inputs = functional(layer, mask), (
        x.requires_grad_(),
        layer.weight,
        layer.bias,
    )
    assert torch.autograd.gradcheck(
        call, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(
        call, inputs, fast_mode=True, check_fwd_over_rev=True, check_batched_grad=True
    )


def test_second_derivatives_by_every_route(layer, x, mask):
    call, direction = functional(layer, mask), torch.randn_like(layer.weight)
    step = torch.randn_like(x)

    def loss(t):
        y = call(x + t[0] * step, layer.weight + t[1] * direction, layer.bias)
        return (y / 20).sin().sum()

    t = torch.zeros(2, dtype=torch.float64)
    gradient, h = func.grad(loss), 1e-6 * torch.eye(2, dtype=torch.float64)
    expected = torch.stack([gradient(d) - gradient(-d) for d in h]) / 2e-6
    assert_same(func.jacfwd(func.jacfwd(loss))(t), expected, 1e-5)
    assert_same(func.hessian(loss)(t), expected, 1e-5)
    assert_same(torch.autograd.functional.hessian(loss, t), expected, 1e-5)


def test_one_layer_used_twice_under_create_graph(tuned, mask):
    layer = make(2, 2, channels=(2, 2), tuned=tuned)
    x = sample(layer, 3, (4,))

    def penalty_gradient(run):
        loss = run(run(x, mask).tanh(), mask).square().mean()
        (grad,) = torch.autograd.grad(loss, layer.weight, create_graph=True)
        return grad, *torch.autograd.grad(
            grad.square().sum(), [layer.weight, layer.bias]
        )

    assert_same(penalty_gradient(layer), penalty_gradient(layer.reference_forward))


@pytest.mark.filterwarnings("error:.*performance drop")
def test_vmap(layer, x, mask):
    over_samples = func.vmap(layer, (0, None if mask is None else 0))
    assert_same(over_samples(x, mask), layer(x, mask))
    call, inputs = functional(layer, mask), [x, layer.weight, layer.bias]
    for mapped in {1}, {2}, {1, 2}:
        doubled = [2 * t if i in mapped else t for i, t in enumerate(inputs)]
        stacked = [
            torch.stack([t, 2 * t]) if i in mapped else t for i, t in enumerate(inputs)
        ]
        dims = tuple(0 if i in mapped else None for i in range(3))
        assert_same(
            func.vmap(call, dims)(*stacked),
            torch.stack([call(*inputs), call(*doubled)]),
        )


def test_copies_and_checkpoints_give_identical_output(layer, x, mask):
    assert list(layer.state_dict()) == ["weight", "bias"]
    with torch.device("meta"):
        empty = type(layer)(2, 1, aggregation=layer.aggregation, dtype=torch.float64)
    # A meta tensor has no values, so this also shows that none is read on the host.
    meta_y = empty(x.to("meta"), None if mask is None else mask.to("meta"))
    meta_y.sum().backward()
    assert meta_y.shape == layer(x, mask).shape
    empty.to_empty(device="cpu").load_state_dict(load(save(layer.state_dict())))
    for other in empty, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert other(x, mask).equal(layer(x, mask))


def test_activation_checkpointing_and_inference_mode(layer, x, mask):
    with torch.inference_mode():
        y = layer(x.clone(), mask)
    again = torch.utils.checkpoint.checkpoint(layer, x, mask, use_reentrant=False)
    assert_same(again, y)
    grads = (
        torch.autograd.grad(t.sum(), layer.weight) for t in (again, layer(x, mask))
    )
    assert_same(*grads)
