"""The kernels of --native against the oracle, and where they stand aside."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import oracle
import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from layers import (
    assert_same,
    make,
    make_for,
    needs_compiler,
    ragged_mask,
    sample,
    with_gradients,
)
from native_checks import (
    by_set,
    check,
    check_packed,
    index_sets,
    kernel_calls,
    on_schedule,
    own_cache,  # noqa: F401
    threads,
)
from strategies import layer_options
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from permeq_codegen import PermeqError, generate

pytestmark = [needs_compiler, pytest.mark.usefixtures("unformatted")]
MOLECULE = "node[n], edge[n,n], graph[]"
PACKED = {"storage": "packed", "native": True}
SIZES = {"n": 3, "m": 2, "k": 4}


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(layer_options(native=True), st.integers(0, 2**16))
@example({"signature": MOLECULE, "native": True}, 1)
@example({"signature": "[n,m,n] -> [n,n,m]", "native": True}, 2)
@example({"signature": "[n,n,n]", "symmetric": "both", "native": True}, 3)
@example({"signature": "[n,n]", "basis": "orbit", "native": True}, 1)
@example({"signature": "[n,n,n]", "ops": "abc->bca,abc->bac", "native": True}, 1)
def test_any_layer_equals_the_oracle(options, seed):
    torch.manual_seed(seed)
    aggregation = "mean" if seed % 3 else "sum"
    layer = make_for(settings={"aggregation": aggregation, "bias": seed % 5}, **options)
    sets = index_sets(layer)
    if seed % 6 == 3:
        layer.reference_n = by_set(layer, {s: SIZES[s] + 0.5 for s in sets})
    check(layer, SIZES, masked=sets if seed % 4 else sets[:1])


@pytest.mark.parametrize("k1, k2", [(2, 2), (0, 1)])
def test_exponents_and_factors_get_their_gradients(k1, k2):
    options = {"exponents": True, "factorized": True, "native": True}
    check(make(k1, k2, settings={"typical_n": 2.5}, **options), SIZES, masked="n")


@pytest.mark.parametrize(
    "signature, options, settings",
    [
        ("[n,n]", {"exponents": True, "factorized": True}, {"typical_n": 2.5}),
        ("[n,n]", {"basis": "orbit", "symmetric": "output"}, {}),
        ("[n,n,n]", {}, {"aggregation": "sum", "reference_n": 2.5}),
        (MOLECULE, {}, {}),
        ("[n,m,n] -> [n,n,m]", {}, {"aggregation": "sum", "reference_n": {"m": 3}}),
    ],
)
def test_packed_layers_equal_the_oracle(signature, options, settings):
    layer = make_for(signature, (2, 3), settings, **options, **PACKED)
    sizes = {"n": [3, 0, 1, 4], "m": [2, 1, 0, 3]}
    check_packed(layer, {name: sizes[name] for name in index_sets(layer)})


@pytest.mark.parametrize("n", [0, 1, 2, 4])
@pytest.mark.parametrize("k", [2, 3])
def test_small_sizes(k, n):
    layer = make(k, k, native=True)
    check(layer, {"n": n})
    check(layer, {"n": n}, masked="n")
    check(layer, {"n": n}, batch=0, reference=on_schedule(layer))


@pytest.mark.parametrize(
    "k, n, channels, dtype, flags",
    [
        (2, 37, (35, 60), torch.float32, ""),  # as users build it
        (3, 18, (2, 3), torch.float64, "-O0"),
        (2, 12, (290, 70), torch.float64, "-O0"),  # the threads share each chunk
    ],
)
def test_many_tiles_on_several_threads(k, n, channels, dtype, flags, monkeypatch):
    monkeypatch.setenv("CXX", f"c++ {flags}")
    layer = make(k, k, channels, dtype=dtype, native=True)
    tolerance = 2e-3 if dtype == torch.float32 else 1e-9
    x = sample(layer, n)
    check(layer, {"n": n}, 1, "", on_schedule(layer), tolerance)
    with threads(3):
        for masked in "", "n":
            check(layer, {"n": n}, 2, masked, on_schedule(layer), tolerance)
        first = with_gradients(layer, layer, x)
        for _ in range(2):
            assert_same(with_gradients(layer, layer, x), first, 0)


def test_a_very_wide_layer_fits_a_small_stack():
    layer = make(1, 1, (1, 70_003), native=True)
    before = threading.stack_size(512 << 10)  # as macOS gives a thread
    try:
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(check, layer, {"n": 3}, 1, "", on_schedule(layer), 1e-7)
            job.result()
    finally:
        threading.stack_size(before)


def test_a_long_mean_keeps_its_digits():
    layer = make(1, 0, (1, 1), {"bias": False}, torch.float32, native=True)
    x = torch.full((1_000_003, 1), 1.1)
    assert layer.uses_native(x)
    assert_same(layer(x) / layer.weight.sum(), x[0], 5e-5)


@pytest.mark.parametrize("batch", [(), (2, 1, 3)])
def test_any_batch_axes(batch):
    layer = make(2, 2, native=True)
    x, mask = sample(layer, 3, batch), torch.rand(*batch, 3) < 0.7
    found = with_gradients(layer, lambda x: layer(x, mask), x)
    assert_same(
        found, with_gradients(layer, lambda x: layer.reference_forward(x, mask), x)
    )


@pytest.mark.parametrize("frozen", ["x", "weight", "bias", "x weight", "weight bias"])
def test_frozen_tensors(frozen):
    layer, mask = make(2, 2, native=True), ragged_mask(3)
    tensors = {"x": sample(layer, 3, (4,)), **dict(layer.named_parameters())}
    for name, tensor in tensors.items():
        tensor.requires_grad_(name not in frozen)
    trained = [tensor for tensor in tensors.values() if tensor.requires_grad]
    with kernel_calls(layer) as calls:
        found = torch.autograd.grad(layer(tensors["x"], mask).square().sum(), trained)
    y = oracle.layer_output(layer, tensors["x"], mask)
    assert_same(found, torch.autograd.grad(y.square().sum(), trained))
    assert calls == {"forward": 1, "backward": 1}


def test_what_changes_after_forward_does_no_harm():
    layer, mask = make(2, 2, native=True), ragged_mask(3)
    x = sample(layer, 3, (4,))
    expected = with_gradients(layer, lambda x: layer(x, mask).relu(), x)

    def run(x):
        y = layer(x, mask).relu_()
        mask.fill_(True)
        return y

    assert_same(with_gradients(layer, run, x), expected)
    y = layer(x)
    layer.weight.data = layer.weight.data[:3]
    with pytest.raises(RuntimeError, match="does not fit the layer"):
        y.sum().backward()


def test_checkpoints_hooks_and_copies():
    layer = make(2, 2, native=True)
    x = sample(layer, 4)
    expected = with_gradients(layer, layer, x)

    def strided(x):
        def pack(tensor):
            return torch.stack([tensor, tensor], -1).detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda t: t[..., 0]):
            return layer(x)

    def counted(x):
        with FlopCounterMode(display=False) as flops:
            y = layer(x)
            assert not layer.uses_native(x)
        assert flops.get_total_flops()
        return y

    for run in strided, counted, lambda x: checkpoint(layer, x, use_reentrant=False):
        with kernel_calls(layer) as calls:
            assert_same(with_gradients(layer, run, x), expected)
        assert calls["backward"] == 1
    assert copy.deepcopy(layer).uses_native(x)


def test_higher_derivatives_and_transforms_take_the_schedule():
    layer = make(2, 2, native=True)
    x = sample(layer, 2).requires_grad_()
    assert torch.autograd.gradcheck(
        layer, x, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(lambda x: layer(x).square(), x)
    with kernel_calls(layer) as calls:
        assert_same(torch.func.vmap(layer)(x), oracle.layer_output(layer, x))
        exported = torch.export.export(layer, (x,))
        assert_same(exported.module()(x), oracle.layer_output(layer, x))
    assert not calls and "permeq" not in str(exported.graph)


def test_torch_compile_keeps_the_kernels():
    torch.compiler.reset()
    layer = make(2, 2, native=True)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for n in 3, 5:
        x, mask = sample(layer, n, (4,)), ragged_mask(n)
        stance = "default" if n == 3 else "fail_on_recompile"
        with kernel_calls(layer) as calls, torch.compiler.set_stance(stance):
            found = with_gradients(layer, partial(compiled, mask=mask), x)
        assert calls == {"forward": 1, "backward": 1}
        definition = partial(oracle.layer_output, layer, mask=mask)
        assert_same(found, with_gradients(layer, definition, x))

    layer = make_for(MOLECULE, **PACKED)
    run = torch.compile(layer.forward, backend="aot_eager", fullgraph=True)
    check_packed(layer, {"n": [3, 0, 2]}, run)


def test_fake_tensors_are_never_written_to():
    layer = make(2, 2, native=True)
    x = sample(layer, 3)
    with FakeTensorMode(allow_non_fake_inputs=True), kernel_calls(layer) as calls:
        assert layer(x).shape == (2, 3, 3, 3)
    assert not calls


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_runs_the_kernels():
    layer = make(2, 2, native=True).requires_grad_(False)
    x = sample(layer, 100)

    def in_worker(_):
        return layer(x), layer.uses_native(x)

    with threads(2):
        expected = layer(x)
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
        [(y, ran)] = DataLoader([0], collate_fn=in_worker, **options)
    assert ran
    assert_same(y, expected)


def test_maxima_half_precision_and_other_devices_take_the_schedule():
    layer = make(2, 2, settings={"aggregation": "max"}, native=True)
    x = sample(layer, 3)
    assert not layer.uses_native(x)
    assert_same(layer(x), oracle.layer_output(layer, x))
    layer.aggregation = "mean"
    expected = oracle.layer_output(layer, x)
    with pytest.raises(RuntimeError, match="dtype|scalar type"):
        layer(x.float())
    with torch.autocast("cpu"):
        assert not layer.uses_native(x)
    assert not layer.bfloat16().uses_native(x.bfloat16())
    assert_same(layer(x.bfloat16()).double(), expected, 0.2)
    x = x.to("meta", torch.float64)
    assert not layer.to(x).uses_native(x) and layer(x).shape == expected.shape


def test_order_4_is_refused():
    with pytest.raises(PermeqError, match="up to order 3"):
        generate(4, 2, native=True)
