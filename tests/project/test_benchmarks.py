"""The benchmark measures what it says. Nothing here depends on a time."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch
from layers import assert_same, make, needs_compiler, sample

from benchmarks import compare, formulas, gpu_products, native, products
from benchmarks.__main__ import main
from benchmarks.algorithm2 import Algorithm2
from benchmarks.cases import plain
from benchmarks.measure import peak_bytes
from benchmarks.storage import memory_row, ten_times
from benchmarks.workload import Workload
from permeq_codegen import generate


@pytest.mark.parametrize("stack_first", [False, True])
@pytest.mark.parametrize("k1, k2", [(2, 2), (3, 3), (2, 0), (1, 2)])
def test_algorithm_2_computes_the_same_layer(k1, k2, stack_first):
    layer = make(k1, k2, settings={"bias": False})
    x = sample(layer, 3)
    assert_same(Algorithm2(layer, stack_first)(x), layer(x))


def test_peak_memory_counts_what_is_held_at_once():
    def step():
        for _ in range(3):
            torch.cat([torch.empty(250), torch.empty(250)])

    assert peak_bytes(step, "cpu") == 4000


def test_a_run_writes_json_and_a_chart(tmp_path, monkeypatch, capsys):
    figures, chart = tmp_path / "figures.json", tmp_path / "chart.png"
    options = (
        "benchmarks --cases tiny2 --against ours variants algorithm2 --seconds 0.01"
    )
    monkeypatch.setattr(
        sys, "argv", [*options.split(), f"--json={figures}", f"--chart={chart}"]
    )
    main()
    row = json.loads(figures.read_text())["results"]["tiny2"]
    assert row["linear"]["kept"] == 1 and row["algorithm 2"]["kept"] == 15
    assert (
        chart.read_bytes().startswith(b"\x89PNG")
        and "| tiny2 |" in capsys.readouterr().out
    )


def test_another_checkout_generates_its_side_of_a_comparison(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "permeq_codegen").mkdir()
    text = generate(2, 2, class_name="Layer") + "print('theirs is loaded')"
    (tmp_path / "permeq_codegen/__init__.py").write_text(
        f"generate = lambda **_: {text!r}"
    )
    options = "--cases tiny2 --paths default --seconds 0.01 --no-generation"
    monkeypatch.setattr(sys, "argv", ["compare", str(tmp_path), *options.split()])
    compare.main()
    assert "theirs is loaded\n| tiny2 | " in capsys.readouterr().out


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--device", "CUDA"])
    with pytest.raises(SystemExit):
        main()
    assert "finds no GPU" in capsys.readouterr().err


def test_sparse_memory_follows_the_cells(unformatted):
    case = plain(2, 2, 1, 500, 8, 8, cells=2000, undirected=True)
    cells = Workload(case).cells
    assert set(map(tuple, cells.T.tolist())) == set(
        map(tuple, cells.flip(0).T.tolist())
    )
    usual, large = memory_row(case), memory_row(ten_times(case))
    assert large == pytest.approx([10 * figure for figure in usual], rel=0.1)


def test_the_products_baselines_compute_the_product(unformatted):
    sizes = torch.tensor([3, 1, 5])
    x = [torch.randn(35, 4) for _ in range(2)]
    pairs = zip(*(each.split([9, 1, 25]) for each in x), sizes, strict=True)
    blocks = [(a.view(n, n, 4), b.view(n, n, 4)) for a, b, n in pairs]
    ys = [torch.einsum("abz,bcz->acz", *pair).flatten(0, 1) for pair in blocks]
    for run in products.padded(sizes), products.packed(sizes, native=False):
        torch.testing.assert_close(run(*x), torch.cat(ys))
    ours, indexing, inputs = products.messages(50, native=False)
    torch.testing.assert_close(ours(*inputs), indexing(*inputs))


def test_the_gpu_products_contenders_agree(device, unformatted, monkeypatch, capsys):
    running = pytest.importorskip("triton_tools").running
    monkeypatch.setattr(torch, "compile", lambda run, **_: run)
    monkeypatch.setattr(gpu_products, "best_seconds", lambda *_: {"": 1})
    with running(device) as launched:
        small = [*gpu_products.on_pairs("small", torch.tensor([3, 1], device=device))]
        small.append(("messages", gpu_products.on_edges(5, device)))
        monkeypatch.setattr(gpu_products, "races", lambda _: small)
        gpu_products.table(device.type, 0)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) >= 12 and launched
    assert all(float(row[-1].strip("| ")) < 0.1 for row in rows)


def test_cuequivariance_gets_the_shapes_that_it_documents(monkeypatch):
    def triangle_attention(q, k, v, bias, mask, scale):
        assert q.shape == k.shape == v.shape == (2, 3, 4, 3, 5)
        assert bias.shape == (2, 1, 4, 3, 3) and mask.shape == (2, 3, 1, 1, 3)
        return (scale * q @ k.mT + bias).where(mask, -1e9).softmax(-1) @ v

    peer = SimpleNamespace(triangle_attention=triangle_attention)
    monkeypatch.setitem(sys.modules, formulas.PEER, peer)
    real = torch.arange(3) < torch.tensor([[3], [2]])
    x = [torch.randn(2, 3, 3, 4, width) for width in (5, 5, 1, 5)]
    found, wanted = formulas.peer_triangle(real, *x), formulas.triangle(real, *x)
    torch.testing.assert_close(found, wanted)


@needs_compiler
@pytest.mark.filterwarnings("ignore:The native kernels could not be built")
def test_a_native_contender_is_built_with_its_flags():
    with pytest.raises(SystemExit, match="would not run"):
        native._native(Workload(plain(1, 1, 1, 3, 2, 2)), "--no-such-flag")
