"""What a generated classifier computes, and what it refuses."""

import math

import pytest
import torch
from rlc_models import KINDS, SIZED, build, inputs, module, order_of, sample, seeded
from torch.testing import assert_close

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
@pytest.mark.parametrize("draws", [1, 6, 1500])
def test_every_method_uses_the_draws_of_sample(kind, draws):
    model, x = build(kind), inputs(kind)
    a, b = sample(model, kind, 3, draws)
    assert a.shape == (draws, *x.shape[1:]) and not a.requires_grad
    margins = (x[:, None] * a).flatten(2).sum(dim=2) - b
    shares = (margins > 0).double().mean(dim=1)
    labels = [1 if share > 0.5 else -1 for share in shares]

    def call(method, x=x):
        return method(x, samples=draws, generator=seeded())

    assert_close(call(model), margins)
    assert_close(call(model, x[2:3]), margins[2:3])
    assert_close(call(model.vote_share), shares.float())
    assert call(model.predict).tolist() == labels
    assert module(kind).classify(x, a, b).tolist() == labels
    assert call(model.minimum_bias) == pytest.approx((shares - 0.5).abs().min().item())


@every_kind
def test_a_generator_is_the_only_source_of_chance(kind):
    model, x = build(kind), inputs(kind)
    state, generator = torch.get_rng_state(), seeded()
    first = model(x, generator=generator)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(model(x, generator=generator), first)


def test_no_draw_repeats_across_pieces():
    _, b = sample(build("set", hidden_channels=32), "set", 3, 5000)
    assert len(b.unique()) == 5000


def test_a_zero_margin_and_a_split_vote_give_minus_one():
    classify = module("vector").classify
    a, b = torch.tensor([[1.0], [1.0]]), torch.tensor([0.0, 2.0])
    x = torch.tensor([[1.0], [2.0], [3.0]])
    assert classify(x, a, b).tolist() == [-1, -1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_vote_decides_among_many(dtype):
    b = torch.tensor([-1.0, 1.0]).repeat(3001)[:-1].to(dtype)
    a, x = torch.zeros(len(b), 1, dtype=dtype), torch.ones(2000, 1)
    assert (module("vector").classify(x, a, b) == 1).all()
    assert (module("vector").classify(x, a, -b) == -1).all()


@pytest.mark.parametrize("kind", SIZED)
def test_padding_is_never_read(kind):
    model, clean = build(kind), inputs(kind, 2)
    mask = torch.tensor([[True, False, True], [False, False, False]])
    dirty = clean.clone()
    for axis in range(1, order_of(kind) + 1):
        clean.movedim(axis, 1)[~mask] = 0
        dirty.movedim(axis, 1)[~mask] = math.nan
    for method in model, model.vote_share, model.predict:
        expected = method(clean, None, 50, seeded())
        assert_close(method(dirty, mask, 50, seeded()), expected)
    a, b = sample(model, kind, 3, 50)
    assert_close(module(kind).classify(dirty, a, b, mask), expected)
    model.loss(dirty, torch.ones(2), mask).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@every_kind
@pytest.mark.parametrize("batch, n", [(0, 2), (2, 0), (1, 1), (2, 5)])
def test_any_size(kind, batch, n):
    model, x = build(kind), inputs(kind, batch, n)
    assert model(x, samples=3).shape == (batch, 3)
    assert model.predict(x, samples=3).shape == (batch,)


def test_an_adjacency_matrix_may_be_bool():
    model, x = build("graph"), inputs("graph") > 0
    assert_close(model(x, generator=seeded()), model(x.double(), generator=seeded()))


@every_kind
def test_the_loss_is_its_definition(kind):
    model, x, y = build(kind), inputs(kind, 2), torch.tensor([1, -1])
    a, b = sample(model, kind, 3, 9)
    expected = 0
    for example, label in zip(x, y.tolist(), strict=True):
        votes = 0
        for coefficients, threshold in zip(a, b.tolist(), strict=True):
            terms = [*(coefficients * example).flatten().tolist(), -threshold]
            votes += math.tanh(sum(terms) / (0.5 * math.hypot(*terms)))
        expected += math.log(1 + math.exp(-label * votes / 3)) / 2
    loss = model.loss(x, y, samples=9, generator=seeded(), temperature=0.5)
    assert loss.item() == pytest.approx(expected)


@every_kind
@pytest.mark.parametrize("pieces_kept", [0, 32])
def test_gradients_match_finite_differences(kind, pieces_kept, monkeypatch):
    monkeypatch.setattr(module(kind), "_PIECES_KEPT", pieces_kept)
    monkeypatch.setattr(module(kind), "_PIECE_DRAWS", 4)
    model, x, y = build(kind), inputs(kind, 2), torch.tensor([1, -1])

    def loss():
        return model.loss(x, y, samples=10, generator=seeded())

    loss().backward()
    for weight in model.parameters():
        step = 1e-8 * torch.randn_like(weight)
        weight.data += step
        above = loss().item()
        weight.data -= 2 * step
        below = loss().item()
        weight.data += step
        slope = (weight.grad * step).sum().item()
        assert slope != 0
        assert (above - below) / 2 == pytest.approx(slope, rel=1e-3, abs=1e-14)


@every_kind
@pytest.mark.parametrize("log_scale", [-1000, 1000])
def test_extreme_scales_stay_finite(kind, log_scale):
    model = build(kind, dtype=torch.float32)
    for name, weight in model.named_parameters():
        if name.endswith("output.bias"):
            weight.data[len(weight) // 2 :] = log_scale
    model.loss(inputs(kind) * 100, torch.ones(5)).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_many_draws_are_made_in_pieces_of_bounded_size():
    model, sizes = build("set"), {}
    for draws in 2000, 20_000:
        seen = []
        hook = model.f.first.register_forward_hook(
            lambda layer, args, output, seen=seen: seen.append(output.numel())
        )
        model.predict(inputs("set", 2, 100), samples=draws)
        hook.remove()
        sizes[draws] = max(seen)
    assert sizes[2000] == sizes[20_000] <= 2**21


def test_the_majority_errs_within_hoeffdings_bound():
    model, x = build("set"), inputs("set", 40)
    shares = model.vote_share(x, samples=100_000, generator=seeded(3))
    clear = (shares - 0.5).abs() > 0.05
    x, truth = x[clear], (shares[clear] > 0.5) * 2 - 1
    bias = model.minimum_bias(x, samples=100_000, generator=seeded(3))
    generator = seeded(4)

    def worst_error_rate(draws):
        votes = [model.predict(x, None, draws, generator) for _ in range(300)]
        return (torch.stack(votes) != truth).float().mean(dim=0).max()

    for error in 0.3, 0.05:
        assert worst_error_rate(model.samples_needed(bias, error)) <= error
    assert worst_error_rate(1) > 0.3


@pytest.mark.parametrize(
    "bias, error, draws", [(0.1, 0.01, 231), (0.5, 0.5, 2), (0.01, 0.05, 14979)]
)
def test_samples_needed(bias, error, draws):
    assert module("set").RSetC.samples_needed(bias, error) == draws


@pytest.mark.parametrize("kind", ["vector", "sphere", "set", "graph"])
@pytest.mark.parametrize("long_label", [-1, 1])
def test_it_learns_a_rule_that_is_not_linear(kind, long_label):
    """Whether x is long. A single linear classifier gets under three in four."""
    model = build(kind, dtype=torch.float32, hidden_channels=32)
    x = inputs(kind, 400, 2).float()
    y = torch.tensor([1.0, -1.0]).repeat(200)
    lengths = torch.where(y == long_label, 3, 0.3) / x.flatten(1).norm(dim=1)
    x *= lengths.view(-1, *[1] * (x.dim() - 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)
    for _ in range(150):
        optimizer.zero_grad()
        model.loss(x[:200], y[:200], samples=256).backward()
        optimizer.step()
        schedule.step()
    assert (model.predict(x[200:], samples=4001) == y[200:]).float().mean() > 0.9


@every_kind
@pytest.mark.parametrize("draws", [0, -1, 2.0, True, None])
def test_draws_must_be_a_positive_whole_number(kind, draws):
    model, x = build(kind), inputs(kind)
    for call in [
        lambda: model(x, samples=draws),
        lambda: model.predict(x, samples=draws),
        lambda: model.vote_share(x, samples=draws),
        lambda: model.loss(x, torch.ones(5), samples=draws),
        lambda: sample(model, kind, 3, draws),
    ]:
        with pytest.raises(ValueError, match="samples must be a whole number >= 1"):
            call()


@every_kind
def test_a_wrong_shape_is_named(kind):
    model, x = build(kind), inputs(kind)
    a, b = sample(model, kind, 3, 4)
    wanted = ", ".join(["batch", *"n" * order_of(kind), "2"])
    ragged = [x[:, :2]] if order_of(kind) > 1 else []
    for bad in x[0], x[None], x[..., :1], torch.tensor(1.0), *ragged:
        for call in model, model.predict, lambda x: module(kind).classify(x, a, b):
            with pytest.raises(ValueError) as error:
                call(bad)
            assert f"[{wanted}], got {list(bad.shape)}" in str(error.value)


X, Y = torch.ones(5, 3, 2), torch.ones(5)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m(X, torch.ones(5, 3)), "bool mask"),
        (lambda m: m(X, torch.ones(3, dtype=bool)), r"mask of shape \[5, 3\]"),
        (lambda m: m(X, 100), "pass samples by name"),
        (lambda m: m.loss(X, Y[:, None]), r"y must have shape \[5\]"),
        (lambda m: m.loss(X, 0 * Y), r"-1 or \+1"),
        (lambda m: m.loss(X, Y > 0), r"-1 or \+1"),
        (lambda m: m.loss(X, -Y.byte()), r"-1 or \+1"),
        (lambda m: m(X, [[True], []]), "mask must be a tensor, array or list"),
        (lambda m: m(X, torch.Generator()), "mask must be a tensor, array or list"),
        (lambda m: m.loss(X, Y, temperature=0), "temperature"),
        (lambda m: m.predict(X * math.nan), "x is NaN"),
        (lambda m: m.minimum_bias(X[:0]), "at least one example"),
        (lambda m: m.half().predict(X), "float16"),
        (lambda m: m.sample(-1, 5), "n must be"),
        (lambda m: m.samples_needed(0, 0.1), "bias must"),
        (lambda m: m.samples_needed(0.1, 1), "error_probability must"),
        (lambda m: type(m)(0), "in_channels must"),
        (lambda m: module("set").classify(X, *m.sample(4, 2)), "sample at the n"),
        (lambda m: module("set").classify(X, X, Y[:4]), "b of shape"),
        (lambda m: module("set").classify(X, X[:0], Y[:0]), "samples >= 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(build("set"))


def test_x_must_be_a_tensor():
    with pytest.raises(TypeError, match="x to be a tensor, got ndarray"):
        build("set")(X.numpy())


def test_a_diverged_model_does_not_vote():
    model = build("set")
    model.g.first.bias.data[0] = math.nan
    with pytest.raises(ValueError, match="a weight is NaN"):
        model.predict(X)


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("part", [0, 1])
def test_broken_draws_do_not_vote(part, value):
    draws = sample(build("set"), "set", 3, 300)
    draws[part].view(-1)[-1] = value
    for x in X, torch.zeros(5000, 3, 2):
        with pytest.raises(ValueError, match="a draw.* is NaN or infinite"):
            module("set").classify(x, *draws)


def test_products_that_overflow_do_not_vote():
    x, a = torch.tensor([[1e30, -1e30]]), torch.full((1, 2), 1e30)
    with pytest.raises(ValueError, match="a margin"):
        module("vector").classify(x, a, torch.tensor([-1.0]))


@pytest.mark.parametrize(
    "y", [Y.byte(), Y.char(), Y.to(torch.uint16), Y.half(), Y.numpy(), [1] * 5]
)
def test_labels_of_any_type_give_one_loss(y):
    model = build("set")
    assert model.loss(X, y, None, 9, seeded()) == model.loss(X, Y, None, 9, seeded())


@pytest.mark.parametrize("convert", [torch.Tensor.tolist, torch.Tensor.numpy])
def test_a_mask_may_be_a_list_or_an_array(convert):
    model, x, mask = build("graph"), inputs("graph"), torch.rand(5, 3) > 0.4
    assert_close(model(x, convert(mask), 9, seeded()), model(x, mask, 9, seeded()))


def test_parameter_names_are_stable():
    assert list(build("graph").state_dict()) == [
        f"{network}.{layer}.{name}"
        for network in "fg"
        for layer in ("first", "second", "output")
        for name in ("weight", "bias")
    ]
