"""What --tuned adds: the Fourier basis, sparse products, and its own backward pass."""

from functools import partial

import oracle
import pytest
import torch
from layers import assert_same, make, ragged_mask, sample, size, with_gradients
from torch.fx.experimental.proxy_tensor import make_fx

from permeq_codegen.core import all_ops

TOP_OF_ORDER_4 = [op.name for op in all_ops(4, 4) if op.kappa == 4]


@pytest.mark.parametrize("path", ["fourier", "pieces"])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "k1, k2, n, options",
    [
        (2, 2, 7, {}),
        (3, 3, 5, {}),
        (3, 3, 2, {}),
        (3, 3, 1, {}),
        (2, 3, 5, {}),
        (3, 2, 5, {"basis": "orbit"}),
        (3, 3, 4, {"exclude_ops": "abc->bca"}),
        (4, 4, 4, {"ops": TOP_OF_ORDER_4}),
    ],
)
def test_each_path_equals_the_definition(k1, k2, n, options, masked, path):
    layer = make(k1, k2, tuned=path, **options)
    fast, slow = (
        partial(f, **size(layer, n)) for f in (layer, layer.reference_forward)
    )
    batch = 7 if n > 2 else 67
    x, mask = sample(layer, n, (batch,)), torch.rand(batch, n) < 0.8 if masked else None
    expected = with_gradients(layer, lambda x: slow(x, mask), x)
    assert_same(with_gradients(layer, lambda x: fast(x, mask), x), expected)
    # An input that needs no gradient takes a shorter way.
    grads = (torch.autograd.grad(f(x, mask).sum(), layer.weight) for f in (fast, slow))
    assert_same(*grads)


@pytest.mark.parametrize(
    "k, n, channels", [(2, 129, (8, 12)), (2, 33, (96, 80)), (3, 17, (24, 40))]
)
def test_both_files_share_checkpoints_at_real_sizes(k, n, channels):
    plain, tuned = (make(k, k, channels, tuned=tuned) for tuned in (False, True))
    tuned.load_state_dict(plain.state_dict())
    x = sample(plain, n, (12,))
    assert_same(with_gradients(tuned, tuned, x), with_gradients(plain, plain, x))


@pytest.mark.parametrize("k, n, share", [(2, 40, 0.6), (3, 12, 0.5)])
def test_the_fourier_basis_saves_multiplications(k, n, share):
    flops = []
    for tuned in False, True:
        layer = make(k, k, (64, 64), tuned=tuned)
        with torch.profiler.profile(with_flops=True) as profile:
            layer(sample(layer, n))
        flops.append(sum(e.flops for e in profile.events() if "mm" in e.name))
    assert 0.2 * flops[0] < flops[1] < share * flops[0]


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("k, n", [(2, 128), (3, 48)])
def test_little_is_kept_for_the_backward_pass(k, n, masked, tuned):
    layer = make(k, k, (16, 16), dtype=torch.float32, tuned=tuned)
    x, kept = sample(layer, n, (1,)).requires_grad_(), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        layer(x, torch.rand(1, n) < 0.9 if masked else None)
    assert x.nbytes <= sum(kept.values()) <= 1.5 * x.nbytes


@pytest.mark.parametrize("path", ["fourier", "pieces"])
def test_a_table_cached_under_inference_mode_still_trains(path):
    layer, mask = make(2, 2, tuned=path), ragged_mask(11)
    x = sample(layer, 11, (4,))
    with torch.inference_mode():
        layer(x, mask)
    expected = with_gradients(layer, lambda x: oracle.layer_output(layer, x, mask), x)
    assert_same(with_gradients(layer, lambda x: layer(x, mask), x), expected)


@pytest.mark.parametrize("ops", ["aa->aa", "ab->ab", "aa->ab,ab->cd", "ab->aa,aa->bb"])
@pytest.mark.parametrize("batch", [(), (1,)])
def test_a_single_cell_leaves_the_parameters_alone(ops, batch):
    layer = make(2, 2, ops=ops, tuned=True)
    x, before = sample(layer, 1, batch), [p.clone() for p in layer.parameters()]
    layer(x).add_(1).sum().backward()
    assert all(map(torch.equal, layer.parameters(), before))


@pytest.mark.parametrize("tuned", [False, True])
def test_what_no_gradient_needs_may_change_before_the_backward_pass(tuned):
    layer = make(2, 2, tuned=tuned)
    x = sample(layer, 3).requires_grad_()
    expected = torch.autograd.grad(layer.reference_forward(x).sum(), x)
    y = layer(x)
    layer.bias.detach().add_(1)
    assert_same(torch.autograd.grad(y.sum(), x), expected)
    layer.weight.requires_grad_(False)
    y = layer(hidden := x.clone())
    hidden.zero_()
    assert_same(torch.autograd.grad(y.sum(), x), expected)


def test_a_traced_graph_serves_other_inputs():
    layer = make(2, 2, tuned=True)
    graph = make_fx(lambda x, mask: layer(x, mask))(
        sample(layer, 3, (4,)), ragged_mask(3)
    )
    x, mask = sample(layer, 3, (4,)), ragged_mask(3).flip(0)
    expected = with_gradients(layer, lambda x: layer(x, mask), x)[:2]
    assert_same(with_gradients(layer, lambda x: graph(x, mask), x)[:2], expected)


def test_a_strided_input_of_order_0():
    layer = make(0, 4, tuned=True)
    x = sample(layer, 2, (3, 5)).transpose(0, 1)
    fast, slow = (partial(f, n=2) for f in (layer, layer.reference_forward))
    assert_same(with_gradients(layer, fast, x), with_gradients(layer, slow, x))
