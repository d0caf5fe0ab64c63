"""Invariance: exactly in the noise, and in distribution by two-sample tests."""

from itertools import combinations, permutations, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rlc_models import (
    EXCHANGEABLE,
    SIZED,
    build,
    inputs,
    module,
    order_of,
    pick,
    sample,
    seeded,
    source,
)
from scipy.stats import ks_2samp
from torch.testing import assert_close

SIGNIFICANCE = 1e-3


def directed(kind):
    return {"directed": True} if order_of(kind) > 1 else {}


def same_law(model, x, other, mask=None, draws=6000):
    """The p-value that two inputs' margins, from separate draws, have one law."""
    with torch.no_grad():
        first = model(x, samples=draws, generator=seeded(10))
        second = model(other, mask, samples=draws, generator=seeded(11))
    return ks_2samp(first[0], second[0]).pvalue


def one_cell(index, n=3):
    x = torch.zeros(1, *[n] * len(index), 1, dtype=torch.float64)
    x[(0, *index)] = 10
    return x


def broken(kind, old, new):
    assert source(kind).count(old) == 1
    return build(kind, 1, text=source(kind).replace(old, new), **directed(kind))


@pytest.mark.parametrize("kind", EXCHANGEABLE)
def test_each_set_of_entities_has_one_noise_of_its_own(kind):
    order, n = order_of(kind), 4
    noise = build(kind).draw_noise(n, 1, seeded())
    subsets = [s for size in range(order + 1) for s in combinations(range(order), size)]
    values = {}
    for axes, term in zip(subsets, module(kind).NOISE_TERMS, strict=True):
        assert "{" + ", ".join(str(a + 1) for a in axes) + "}" in term.__doc__
        tensor = term(noise).expand(1, *[n] * order, -1)[0]
        for index in product(range(n), repeat=order):
            entities = frozenset(index[axis] for axis in axes)
            values.setdefault(entities, set()).add(tuple(tensor[index].tolist()))
    assert all(len(found) == 1 for found in values.values())
    assert len(set().union(*values.values())) == len(values)


@pytest.mark.parametrize("kind", EXCHANGEABLE)
def test_noise_is_standard_normal_on_and_off_the_diagonals(kind):
    noise = build(kind, noise_channels=1).draw_noise(3, 4000, seeded())
    columns = torch.cat([part.flatten(1) for part in noise], dim=1).unique(dim=1)
    assert columns.shape[1] == 2 + {1: 3, 2: 6, 3: 7, 4: 7}[order_of(kind)]
    assert columns.mean(dim=0).abs().max() < 0.06
    assert (columns.T.cov() - torch.eye(columns.shape[1])).abs().max() < 0.09


@pytest.mark.parametrize("kind", EXCHANGEABLE)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(entities=st.permutations(range(4)), kept=st.integers(1, 4), mirror=st.booleans())
def test_permuting_or_dropping_noise_does_so_to_the_coefficients(
    kind, entities, kept, mirror
):
    model = build(kind, **({} if mirror else directed(kind)))
    noise = model.draw_noise(4, 2, seeded())
    a, b = model.coefficients(noise)
    moved = noise._replace(cells=pick(noise.cells, entities[:kept]))
    assert_close(model.coefficients(moved), (pick(a, entities[:kept]), b))


@pytest.mark.parametrize("kind", EXCHANGEABLE[1:])
def test_undirected_is_the_mean_over_orders_of_the_axes(kind):
    order = order_of(kind)
    free, _ = sample(build(kind, directed=True), kind, 4, 3)
    symmetric, _ = sample(build(kind), kind, 4, 3)
    copies = [free.permute(0, *p, -1) for p in permutations(range(1, order + 1))]
    assert_close(symmetric, torch.stack(copies).mean(dim=0))
    assert not torch.allclose(free, free.transpose(1, 2))


@pytest.mark.parametrize("kind", EXCHANGEABLE[1:])
def test_every_diagonal_can_have_its_own_coefficients(kind):
    model = build(kind, 1, directed=True, hidden_channels=32)
    noise = model.draw_noise(4, 1)
    a, _ = model.coefficients(noise._replace(cells=torch.zeros_like(noise.cells)))
    bell = {2: 2, 3: 5, 4: 15}[order_of(kind)]
    assert len(a.round(decimals=9).unique()) == bell


@pytest.mark.parametrize("kind", EXCHANGEABLE)
def test_margins_keep_their_law_under_permutation(kind):
    model = build(kind, 1, **directed(kind))
    for x in inputs(kind, 1, channels=1), one_cell((0, 1, 1, 2)[: order_of(kind)]):
        assert same_law(model, x, pick(x, [2, 0, 1])) > SIGNIFICANCE


@pytest.mark.parametrize("kind", EXCHANGEABLE)
def test_a_sampler_that_knows_positions_fails(kind):
    line = "return Noise(normal(width), cells,"
    model = broken(kind, line, f"cells[:, 0] += 2\n        {line}")
    x = one_cell((0, 1, 1, 2)[: order_of(kind)])
    assert same_law(model, x, pick(x, [2, 0, 1])) < SIGNIFICANCE**2


def test_a_graph_sampler_that_mirrors_one_triangle_fails():
    """f is not symmetric in its ends, so this favours the lower-numbered one."""
    line = "        b = self.g("
    mirror = "        a = _one_noise_per_set(a)\n"
    star = one_cell((0, 1)) - one_cell((0, 2))
    other = pick(star, [1, 0, 2])
    sound = build("graph", 1, directed=True)
    for model, is_invariant in (sound, True), (
        broken("graph", line, mirror + line),
        False,
    ):
        model.f.first.weight.data[:, 8:] = 0  # f now reads u and u{i1} alone
        assert (same_law(model, star, other) > SIGNIFICANCE) == is_invariant


@pytest.mark.parametrize("kind", SIZED)
def test_a_padded_example_keeps_its_law(kind):
    model, padded = build(kind), inputs(kind, 1, n=3)
    mask = torch.tensor([[True, False, True]])
    assert same_law(model, pick(padded, [0, 2]), padded, mask) > SIGNIFICANCE


def rotation(n):
    matrix = torch.randn(n, n, generator=seeded(), dtype=torch.float64)
    return torch.linalg.qr(matrix).Q


def test_rotating_the_noise_rotates_the_coefficients():
    model = build("sphere")
    noise = model.draw_noise(5, 3, seeded())
    a, b = model.coefficients(noise)
    turned = noise._replace(direction=rotation(5) @ noise.direction)
    assert_close(model.coefficients(turned), (rotation(5) @ a, b))


def test_margins_keep_their_law_under_rotation():
    model, x = build("sphere"), inputs("sphere", 1, n=5)
    assert same_law(model, x, rotation(5) @ x) > SIGNIFICANCE
    assert same_law(model, x, 2 * x) < SIGNIFICANCE**2


def test_a_sphere_sampler_that_is_only_exchangeable_fails():
    line = "direction = normal(n, self.in_channels)"
    x = one_cell((0,), n=16)
    spread = torch.full_like(x, 10 / 4)  # the same length
    assert same_law(build("sphere", 1), x, spread) > SIGNIFICANCE
    assert same_law(broken("sphere", line, f"{line} ** 3"), x, spread) < SIGNIFICANCE


def test_the_sphere_sees_the_angle_between_channels():
    parallel = torch.tensor([[[10.0, 10.0], [0.0, 0.0]]])
    opposite = parallel * torch.tensor([1.0, -1.0])
    assert same_law(build("sphere"), parallel, opposite) < SIGNIFICANCE
