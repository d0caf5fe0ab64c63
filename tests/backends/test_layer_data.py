"""Layers on real data: masks, odd inputs, low precision and initialisation."""

import json

import oracle
import pytest
import torch
from layers import (
    FILES,
    assert_same,
    make,
    module,
    poisoned,
    ragged_mask,
    sample,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("unformatted")

both_files = pytest.mark.parametrize("tuned", FILES)
aggregations = pytest.mark.parametrize("aggregation", ["mean", "sum", "max"])


@both_files
@aggregations
@pytest.mark.parametrize("k1, k2", [(1, 1), (2, 0), (1, 2), (2, 2), (3, 3)])
def test_padding_reaches_neither_outputs_nor_gradients(k1, k2, aggregation, tuned):
    layer = make(k1, k2, settings={"aggregation": aggregation}, tuned=tuned)
    mask, x = ragged_mask(3), -1 - sample(layer, 3, (4,)).abs()
    expected = with_gradients(layer, lambda x: oracle.layer_output(layer, x, mask), x)
    for value, kind in (
        (torch.nan, torch.bool),
        (torch.inf, torch.int64),
        (7, torch.float32),
    ):
        run = lambda x, kind=kind: layer(x, mask.to(kind))  # noqa: E731
        assert_same(
            with_gradients(layer, run, poisoned(layer, x, mask, value)), expected
        )


@both_files
def test_a_gradient_that_is_nan_on_the_padding_is_ignored(tuned):
    layer, mask = make(2, 2, tuned=tuned), ragged_mask(3)
    y = layer(sample(layer, 3, (4,)), mask)
    y.backward(poisoned(layer, torch.ones_like(y), mask, torch.nan))
    assert layer.weight.grad.isfinite().all() and layer.bias.grad.isfinite().all()


@both_files
@aggregations
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "batch, n", [((), 3), ((0,), 3), ((2, 0), 3), ((2, 3), 3), ((2,), 0)]
)
def test_any_batch_shape(batch, n, masked, aggregation, tuned):
    layer = make(2, 2, settings={"aggregation": aggregation}, tuned=tuned)
    x, mask = sample(layer, n, batch), torch.rand(*batch, n) < 0.7 if masked else None
    expected = with_gradients(layer, lambda x: layer.reference_forward(x, mask), x)
    assert expected[0].shape == (*batch, n, n, 3)
    assert_same(with_gradients(layer, lambda x: layer(x, mask), x), expected)


@both_files
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "channels-first"},
        {"ops": "ab->ba"},
        {"ops": "aa->bc"},
        {"symmetric": "output"},
    ],
    ids=str,
)
def test_strided_input_stays_whole_and_the_output_is_ordinary(options, masked, tuned):
    layer, mask = make(2, 2, tuned=tuned, **options), ragged_mask(3) if masked else None
    x = sample(layer, 3, (8,)).mT.contiguous().mT[::2].requires_grad_()
    before = x.detach().clone()
    y = layer(x, mask)
    assert y.is_contiguous()
    assert_same(y, layer(before, mask))
    y.relu_().view(-1).sum().backward()
    assert x.equal(before)
    assert_same(
        x.grad, torch.autograd.grad(layer.reference_forward(x, mask).relu().sum(), x)[0]
    )


@both_files
@pytest.mark.parametrize("basis", ["diagram", "orbit"])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_mean_over_a_large_n_does_not_overflow(autocast, dtype, masked, basis, tuned):
    layer = make(2, 2, dtype=torch.float32, basis=basis, tuned=tuned)
    x = 300 + sample(layer, 300, (1,))
    mask = torch.rand(1, 300) < 0.9 if masked else None
    expected = layer(x, mask)
    with torch.autocast("cpu", dtype, enabled=autocast):
        y = layer(x, mask) if autocast else layer.to(dtype)(x.to(dtype), mask)
    assert y.dtype == dtype
    assert (y - expected).abs().max() < 0.05 * expected.abs().max()
    y.float().mean().backward()
    assert layer.weight.grad.isfinite().all()


def test_input_order_0_takes_its_size_from_n_or_the_mask():
    layer, x = make(0, 2), torch.randn(4, 2, dtype=torch.float64)
    assert_same(layer(x, n=3)[0], layer(x, ragged_mask(3))[0])
    with pytest.raises(ValueError, match="needs a size"):
        layer(x)
    with pytest.raises(ValueError, match=r"\[4, 5\], got \[4, 3\]"):
        layer(x, ragged_mask(3), n=5)


@pytest.mark.parametrize(
    "layout, shape, message",
    [
        ("channels-last", (8, 2, 5, 5), "--layout channels-first"),
        ("channels-first", (8, 5, 5, 2), "--layout channels-last"),
        ("channels-last", (8, 5, 4, 2), r"\[\*batch, n, n, 2\], got \[8, 5, 4, 2\]"),
        ("channels-last", (5, 2), r"got \[5, 2\]"),
        ("channels-first", (), r"\[\*batch, 2, n, n\], got \[\]"),
    ],
)
def test_a_wrong_shape_is_named(layout, shape, message):
    with pytest.raises(ValueError, match=message):
        make(2, 2, layout=layout)(torch.zeros(shape))


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match=r"mask tensor \[2, 3\], got \[2, 3, 3\]"):
        make(2, 2)(torch.zeros(2, 3, 3, 2), torch.ones(2, 3, 3))
    for settings in {"reference_n": 3}, {"aggregation": "sum", "reference_n": 0}:
        with pytest.raises(ValueError, match="reference_n"):
            make(2, 2, settings=settings)
    with pytest.raises(ValueError, match="'median'"):
        make(2, 2, settings={"aggregation": "median"})
    with pytest.raises(ValueError, match="maxima do not subtract"):
        make(2, 2, settings={"aggregation": "max"}, basis="orbit")


def test_repr():
    layer = make(2, 2, settings={"aggregation": "sum", "reference_n": 9})
    assert repr(layer) == (
        "PermEq2to2(in_channels=2, out_channels=3, ops=15, bias=True, "
        "aggregation='sum', reference_n=9)"
    )


@pytest.mark.parametrize(
    "k, n, options",
    [
        *[(1, n, {}) for n in (1, 3, 500)],
        *[(2, n, {}) for n in (1, 3, 40)],
        *[(3, n, {}) for n in (2, 9)],
        (
            4,
            3,
            {"max_transfer": 4, "ops": "abcd->abcd,abcd->dcab,abcd->efgh,aabc->bbde"},
        ),
        (2, 2, {"basis": "orbit"}),
        (3, 3, {"basis": "orbit"}),
        (2, 9, {"symmetric": "both"}),
        (3, 3, {"symmetric": "both", "basis": "orbit"}),
    ],
    ids=str,
)
@torch.no_grad()
def test_a_deep_stack_keeps_the_scale(k, n, options):
    kind = getattr(module(k, k, **options), f"PermEq{k}to{k}")
    layers = [kind(96, 96) for _ in range(16)]
    x = sample(layers[0], n, (max(1, 256 // n**k),))
    y = torch.nn.Sequential(*layers)(x)
    assert 0.8 < y.square().mean().sqrt() / x.square().mean().sqrt() < 1.25
    assert layers[0].weight.ne(0).all()


@pytest.mark.parametrize("symmetric", ["output", "both"])
@pytest.mark.parametrize("k, n", [(2, 3), (3, 4)])
@torch.no_grad()
def test_averaging_orbit_ops_keeps_the_scale_of_every_cell(k, n, symmetric):
    file = module(k, k, basis="orbit", symmetric=symmetric)
    layer = getattr(file, f"PermEq{k}to{k}")(64, 64)
    x = oracle.symmetrised(torch.randn(32, *[n] * k, 64).sign(), k).sign()
    gain = layer(x).square().mean((0, -1)) / x.square().mean((0, -1))
    assert gain.min() > 0.85 and gain.max() < 1.15


@both_files
def test_every_peer_vector_with_a_neutral_form(shared, tuned):
    cases = [
        json.loads(p.read_text()) for p in (shared / "peer-vectors").glob("*.json")
    ]
    cases = [case for case in cases if case["neutral"]]
    assert len(cases) >= 45
    for case in cases:
        neutral = case["neutral"]
        layer = make(
            case["k1"],
            case["k2"],
            settings={"aggregation": neutral["normalize"]},
            basis=neutral["basis"],
            ops=list(neutral["weight"]),
            tuned=tuned,
        )
        tensor = layer.weight.new_tensor
        biases = [neutral["bias"].get(p, [0] * 3) for p in layer.bias_patterns]
        weights = [neutral["weight"][name] for name in layer.op_names]
        layer.load_state_dict({"weight": tensor(weights), "bias": tensor(biases)})
        y = layer(tensor(neutral["x"]), case["mask"] and torch.tensor(case["mask"]))
        torch.testing.assert_close(y, tensor(neutral["y"]), rtol=0, atol=1e-9)
