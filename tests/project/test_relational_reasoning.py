"""The reasoning example, on a calculus of three relations that add modulo 3."""

import json
import random

import numpy as np
import pytest
import torch
from example_tools import example, metrics, run_example
from torch_geometric.nn import RGCNConv

data, models = example("relation_data"), example("relation_models")
reasoning = example("relational_reasoning")

NAMES = ["same", "ahead", "behind"]
HEADER = "edges\tquery\ttarget\tk\tb\tsplit"


def row(steps, split):
    edges = " ".join(f"n{i},n{i + 1},{NAMES[step]}" for i, step in enumerate(steps))
    return (
        f"{edges}\tn0,n{len(steps)}\t{NAMES[sum(steps) % 3]}\t{len(steps)}\t1\t{split}"
    )


def write(folder, lines, encoding="utf-8", end="\n"):
    file = folder / "table.tsv"
    file.write_bytes("".join(line + end for line in lines).encode(encoding))
    return file


@pytest.fixture
def lines():
    pairs = [(first, second) for first in range(3) for second in range(3)]
    rows = [row(p, split) for split in ("train", "valid", "test") for p in pairs]
    rng = random.Random(0)
    longer = [row(rng.choices(range(3), k=k), "test") for k in (5, 3, 4, 3)]
    return [HEADER, *longer, *rows]


@pytest.fixture
def table(tmp_path, lines):
    return data.read_relations(write(tmp_path, lines), 0)[0]


def run(file, *options):
    return metrics("relational_reasoning", "--data", file, "--no-native", *options)


def test_a_row_becomes_its_graph(tmp_path, lines):
    lines[1] = "x,y,ahead z,y,same\tz,x\tbehind\t2\t1\ttest"
    table, relations = data.read_relations(write(tmp_path, lines), 0)
    batch = table.graphs.batch(np.array([0]), "cpu")
    assert batch.edge_index.tolist() == [[0, 2], [1, 1]]
    assert [relations[r] for r in batch.edge_attr] == ["ahead", "same"]
    assert batch.x.tolist() == [[0, 1], [0, 0], [1, 0]]
    assert batch.y.tolist() == [[relations.index("behind"), 2, 1]]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_line_ends_and_a_bom_change_nothing(tmp_path, lines, table, end):
    other, relations = data.read_relations(write(tmp_path, lines, "utf-8-sig", end), 0)
    assert sorted(relations) == sorted(NAMES)
    assert (other.graphs.targets == table.graphs.targets).all()
    assert (other.test == table.test).all()


def test_edges_give_one_graph_in_any_order_and_spacing(tmp_path, lines):
    spellings = "x,y,ahead z,y,same", "z, y, same; x , y,ahead;"
    lines[1:3] = [f"{edges}\tz,x\tbehind\t2\t1\ttest" for edges in spellings]
    table, relations = data.read_relations(write(tmp_path, lines), 0)
    assert sorted(relations) == sorted(NAMES)
    torch.testing.assert_close(
        *(table.graphs.batch(np.array([i]), "cpu") for i in (0, 1))
    )


def test_relations_that_differ_in_case_are_named(tmp_path, lines):
    lines[1] = "x,y,same\tx,y\tSAME\t1\t1\ttest"
    with pytest.raises(data.InputError, match="line 2: 'SAME' and 'same' differ"):
        data.read_relations(write(tmp_path, lines), 0)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ("0,1\t0,1\tsame\t1", "not source,target,relation"),
        ("0,1,same 0,1,new\t0,1\tsame\t1", "two relations"),
        ("0,1,new\t0,2\tsame\t1", "not two nodes"),
        ("0,1,new\t0,1\t\t1", "target is empty"),
        ("0,1,new\t0,1\tsame\tlong", "not a count"),
    ],
)
def test_a_bad_row_is_named_and_skipped(tmp_path, lines, capsys, cells, reason):
    lines[1] = f"{cells}\t1\ttrain"
    table, relations = data.read_relations(write(tmp_path, lines), 0)
    assert table.skipped_lines == [2] and "new" not in relations
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (HEADER.replace("query", "pair"), "no column 'query'"),
        (HEADER.replace("\tk", "\tlength"), "--plot needs each test row's k"),
    ],
)
def test_a_missing_column_is_named(tmp_path, lines, capsys, header, message):
    with pytest.raises(SystemExit, match="2"):
        run(write(tmp_path, [header, *lines[1:]]), "--plot", tmp_path / "plot.png")
    assert message in capsys.readouterr().err


def test_the_hand_written_model_computes_what_the_generated_one_does(table):
    torch.manual_seed(0)
    generated = models.make_model("attention", 3, native=False).double().eval()
    by_hand = models.make_model("padded", 3, native=False).double().eval()
    by_hand.load_state_dict(generated.state_dict())
    batch = table.graphs.batch(table.test[:6], "cpu")
    assert len(batch.batch.bincount().unique()) > 1  # so there is padding
    results = []
    for model in (generated, by_hand):
        logits = model(batch, 3)
        results.append(
            [logits, *torch.autograd.grad(logits.square().sum(), [*model.parameters()])]
        )
    torch.testing.assert_close(*results)


def test_the_r_gcn_sends_pytorch_geometrics_messages(tmp_path, lines):
    lines[1] = "0,1,same 2,1,same 1,3,ahead\t0,3\tahead\t2\t1\ttest"
    table, _ = data.read_relations(write(tmp_path, lines), 0)
    batch = table.graphs.batch(table.test, "cpu")
    model, channels = models.RGCN(3), models.CHANNELS
    conv = RGCNConv(channels, channels, 6)
    weight = model.by_relation.weight.view(6, channels, channels).mT
    conv.load_state_dict(
        {"weight": weight, "root": model.root.weight.T, "bias": model.root.bias}
    )
    edges = torch.cat([batch.edge_index, batch.edge_index.flip(0)], 1)
    kinds = torch.cat([batch.edge_attr, batch.edge_attr + 3])
    state = torch.randn(len(batch.x), channels)
    torch.testing.assert_close(
        model.start(batch).messages(state), conv(state, edges, kinds)
    )


@pytest.mark.parametrize("name", models.MODELS)
def test_a_graph_scores_alike_in_any_batch(table, monkeypatch, name):
    monkeypatch.setattr(reasoning, "SCORED_PAIRS", 60)
    model, rows = models.make_model(name, 3, native=False), table.test[:6]
    together = reasoning.predict(model, table.graphs, rows, 2)
    alone = [model(table.graphs.batch(chosen, "cpu"), 2) for chosen in rows[:, None]]
    torch.testing.assert_close(together, torch.cat(alone, 1), atol=1e-4, rtol=1e-4)


def test_it_learns_the_composition_table_and_plots(tmp_path, lines, monkeypatch):
    monkeypatch.setattr(reasoning, "TRAINING_ROUNDS", range(2, 4))
    options = "--steps", 80, "--most-rounds", 3, "--plot", tmp_path / "one.svg"
    result = run(write(tmp_path, lines), *options)
    assert result["by_group"]["2,1"] == result["valid_accuracy"] == 1
    counts = {"2": 9, "3": 2, "4": 1, "5": 1}
    right = sum(count * result["by_length"][k] for k, count in counts.items())
    assert result["accuracy"] == pytest.approx(right / 13)
    assert "path length" in (tmp_path / "one.svg").read_text()


def test_three_columns_and_a_time_limit_are_enough(tmp_path, lines):
    short = ["\t".join(line.split("\t")[:3]) for line in lines]
    result = run(write(tmp_path, short), "--model", "r-gcn", "--cpu-minutes", 0.001)
    assert result["steps"] >= 1 and sum(result["rows"]) == len(lines) - 1
    assert "accuracy" in result and "by_length" not in result


def test_validating_leaves_the_test_rows_unscored(tmp_path, lines):
    result = run(write(tmp_path, lines), "--model", "r-gcn", "--steps", 1, "--validate")
    assert result["valid_loss"] > 0 and "accuracy" not in result


def test_a_last_step_that_diverges_is_named(tmp_path, lines, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(write(tmp_path, lines), "--model", "r-gcn", "--steps", 1, "--rate", 1e30)
    assert "diverged" in capsys.readouterr().err


def test_the_comparison_is_the_mean_of_a_models_runs(tmp_path):
    runs = [{"model": "attention", "by_length": {"10": x, "9": 1}} for x in (0.5, 1)]
    file = write(tmp_path, ["step 1: loss 2", *map(json.dumps, runs)])
    curves = example("plot_reasoning").read_curves([file])
    assert list(curves["attention"].items()) == [(9, 100), (10, 75)]
    run_example("plot_reasoning", file, "-o", tmp_path / "all.svg")
    assert "attention" in (tmp_path / "all.svg").read_text()
