"""The classifiers' experiments and benchmark, at toy sizes."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch
from rlc_models import pick, seeded
from scipy.sparse.csgraph import connected_components

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    yield importlib.import_module
    torch.set_flush_denormal(False)


def test_set_labels(example):
    data = example("rlc_data")
    for items, label in zip(*data.sorting(50, 7, seeded()), strict=True):
        ordered = sorted(items.flatten().tolist(), reverse=True)
        total = sum(value * (-1) ** place for place, value in enumerate(ordered))
        assert label == (1 if total < 0 else -1)
    for items, label in zip(*data.sign(50, 7, seeded()), strict=True):
        assert label == (1 if items.median() < 0 else -1)


@pytest.mark.parametrize("n", [2, 5, 20])
def test_connectivity_labels(example, n):
    x, y = example("rlc_data").connectivity(200, n, seeded())
    parts = [connected_components(graph[..., 0].numpy())[0] for graph in x]
    assert y.tolist() == [1 if count == 1 else -1 for count in parts]
    assert y.unique().tolist() == [-1, 1]


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize(
    "name, order", [("DeepSets", 1), ("GIN", 2), ("SecondOrder", 2)]
)
def test_baselines_are_invariant(example, name, order, pooling):
    model = getattr(example("rlc_baselines"), name)(pooling)
    x = torch.randn(3, *[4] * order, 1, generator=seeded())
    torch.testing.assert_close(model(pick(x, [2, 0, 3, 1])), model(x))


@pytest.fixture
def run(example, monkeypatch, capsys, tmp_path):
    def run(options):
        small = "--training-draws 64 --draws 1001 --test-examples 300"
        monkeypatch.setattr(sys, "argv", ["run", *f"{options} {small}".split()])
        monkeypatch.chdir(tmp_path)
        example("rlc_experiments").main()
        return json.loads(capsys.readouterr().out.splitlines()[-1])["mean"]

    return run


def test_the_sign_task_is_learned(run):
    mean = run("sign --sizes 5 --steps 60")
    assert mean["rlc"]["accuracy"] > 0.85 > 0.6 > mean["constant"]["accuracy"]


def test_a_seed_repeats_a_run(run):
    first = run("sorting --sizes 3 --steps 2 --seed 1")
    assert "accuracy_at_2n_plus_1" in first["rlc"]
    assert run("sorting --sizes 3 --steps 2 --seed 1") == first
    assert run("sorting --sizes 3 --steps 2 --seed 2") != first


def test_connectivity_has_every_family(run):
    mean = run("connectivity --sizes 4 --steps 2")
    assert list(mean) == ["constant", "rlc", "gin", "second_order"]


def test_sorting_refuses_an_even_size(run, capsys):
    with pytest.raises(SystemExit):
        run("sorting --sizes 4")
    assert "odd sizes" in capsys.readouterr().err


def test_the_benchmark_prints_a_row_for_each_batch(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(
        sys, "argv", ["run", "--n", "3", "--draws", "50", "--repeats", "1"]
    )
    benchmark = importlib.import_module("benchmarks.rlc")
    benchmark.main()
    output = capsys.readouterr().out
    assert all(f"\n| {batch} | " in output for batch in benchmark.BATCHES)
