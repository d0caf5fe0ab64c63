"""The molecule example reads tables as people write them, and keeps to a budget."""

import itertools
import json
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
from example_tools import example, metrics
from torch_geometric.data import Batch, Data

from benchmarks import plot_molecules

data = example("molecule_data")
training = example("graph_training")
muon = example("muon")
InputError = example("harness").InputError

SMALL = "--hidden-channels", 16, "--layers", 2, "--batch-size", 16, "--rate", 0.01
CLEAN = "smiles,target,split\nCCO,1.5,train\nC,-2,train\nCN,3,valid\nC=O,4e2,test\n"


def read(tmp_path, text, target="target", seed=0, **options):
    file = tmp_path / "table.csv"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return data.read_molecules(file, target, seed, **options)


@pytest.fixture
def chains(tmp_path):
    """The target is far from 0 and from a scale of 1, as with real units."""
    atoms = [c for n in range(1, 5) for c in itertools.product("CNO", repeat=n)]
    rows = [f"{''.join(c)},{5000 + 100 * c.count('O') - 50 * len(c)}" for c in atoms]
    file = tmp_path / "chains.csv"
    file.write_text("\n".join(["SMILES,Boiling point", *rows, "[Na+].[Cl-],4900"]))
    return "--data", file, "--target", "boiling point", *SMALL


def test_atoms_and_bonds_carry_no_ring_feature():
    nodes, bonds = data.parse_molecule("c1cc[nH]c1")
    assert sorted(nodes.tolist()) == [[z, data.MOST_CHARGE, 1] for z in (6, 6, 6, 6, 7)]
    assert sorted(bonds[np.triu(bonds) > 0]) == [1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "spellings",
    [
        "c1cc[nH]c1 C1C=CNC=1",
        "Cc1ccccc1O c1cccc(C)c1O CC1=C(O)C=CC=C1 CC1=CC=CC=C1O [2H]Oc1ccccc1[13CH3]",
        "Cc1ccccc1O [CH3:8][c:1]1[cH:3][cH:4][cH:5][cH:6][c:2]1[O:7][H:9]",
        "CC(N)c1ccccc1C(C)O C[C@H](O)c1ccccc1[C@@H](C)N",
        "N=C(C)c1cccc2ccccc12 [H]/N=C(/C)c1c2ccccc2ccc1",
        "[Na+].[O-]c1ccccc1C Cc1ccccc1[O-].[Na+]",
    ],
)
def test_every_spelling_gives_one_graph(spellings):
    first, *others = map(data.parse_molecule, spellings.split())
    for other in others:
        assert all(map(np.array_equal, first, other))


def test_salts_ions_and_dative_bonds():
    nodes, bonds = data.parse_molecule("[NH4+].[Cl-]")
    atoms = sorted((nodes - [0, data.MOST_CHARGE, 0]).tolist())
    assert atoms == [[7, 1, 4], [17, -1, 0]]
    assert not bonds.any()
    assert (data.parse_molecule("[U+6]")[0] < data.ATOM_CATEGORIES).all()
    assert data.parse_molecule("N->[Pt]")[1].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("valid", "Val").replace("train", "Training"),
        CLEAN.replace("valid", "validation").replace("-", "\N{MINUS SIGN}"),
        "My molecules\n\n" + CLEAN.replace("\n", ",\n,,\n"),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path, text):
    table = read(tmp_path, text)
    assert table.graphs.targets.tolist() == [[1.5], [-2], [3], [400]]
    assert table.graphs.node_counts.tolist() == [3, 1, 2, 2]
    parts = table.train, table.valid, table.test
    assert [part.tolist() for part in parts] == [[0, 1], [2], [3]]
    assert not table.skipped_lines


def test_unreadable_rows_are_named_and_skipped(tmp_path, capfd):
    faults = {
        "C1CC,1,train": "RDKit cannot read the SMILES 'C1CC'",
        "C CO,1,train": "RDKit cannot read the SMILES 'C CO'",
        "CC\N{CYRILLIC CAPITAL LETTER O},1,train": "RDKit cannot read",
        ",1,train": "RDKit cannot read the SMILES ''",
        "CC,,train": "the target '' is not a number",
        "CC,NaN,test": "the target 'NaN' is not a number",
        "CC,>10,test": "the target '>10' is not a number",
        'CC,"see 3,4",test': "the target 'see 3,4' is not a number",
        "C~C,1,train": "a bond of 'C~C' has no order",
        "CC,1,tset": "the split 'tset'",
        "CC,1": "the split ''",
    }
    table = read(tmp_path, "title\n" + CLEAN + "\n" + "\n".join(faults))
    assert len(table.graphs) == 4
    assert table.skipped_lines == list(range(8, 8 + len(faults)))
    messages = capfd.readouterr().err
    for line, message in enumerate(faults.values(), 8):
        assert f"line {line}: skipped: {message}" in messages


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no line is a header with the column 'smiles'"),
        ("smiles,logp\nC,1", r"no column 'target', only \['smiles', 'logp'\]"),
        ("smiles,target,TARGET\nC,1,2", "more than one column 'target'"),
        ("smiles,target\n", "too few rows"),
        ("smiles,target\nC,1\nN,2\nO,3", "too few rows"),
        (CLEAN.replace("1.5", "1,5"), "line 2: expected 3 cells, got 4"),
        (CLEAN.replace("1.5", '"1,500"'), "line 2: .* use --decimal-mark ,"),
        (CLEAN.replace("CN", '"CN'), "line 4: a quote runs to line 5"),
        ('smiles,target,note\nC,1,"a\nN,2,b\nO,3,c', "line 2: a quote runs to line 4"),
        ('id,smiles,target\n"a,C,1\n"b,N,2\nc,O,3', "line 2: a quote runs to line 3"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_note_may_span_lines(tmp_path):
    text = 'smiles,target,note\nC,1,"a,\nb,c"\nN,2,\nO,3,5" wide\nS,4,'
    assert read(tmp_path, text).graphs.targets[:, 0].tolist() == [1, 2, 3, 4]


def test_a_decimal_comma(tmp_path):
    table = read(tmp_path, CLEAN.replace(",", ";").replace(".", ","), decimal_mark=",")
    assert table.graphs.targets[0] == 1.5


def test_a_drawn_split_is_a_partition_that_follows_the_seed(tmp_path):
    text = "smiles,target\n" + "".join(f"{'C' * n},1\n" for n in range(1, 51))
    first, again, other = (read(tmp_path, text, seed=seed) for seed in (0, 0, 1))
    assert [len(first.train), len(first.valid), len(first.test)] == [40, 5, 5]
    assert sorted([*first.train, *first.valid, *first.test]) == list(range(50))
    assert list(first.test) == list(again.test) != list(other.test)


def test_a_drawn_split_keeps_a_molecules_rows_together(tmp_path):
    rows = [f"{'C' * n}O,{n}\nO{'C' * n},{n}\n" for n in range(1, 31)]
    table = read(tmp_path, "smiles,target\n" + "".join(rows * 2))
    parts = table.train, table.valid, table.test
    assert [len(part) for part in parts] == [96, 12, 12]
    assert [len(set(table.graphs.targets[part, 0])) for part in parts] == [24, 3, 3]


def test_an_unused_cell_may_be_long(tmp_path):
    text = CLEAN.replace("split", "split,note").replace("test", "test," + "a" * 200_000)
    assert len(read(tmp_path, text).graphs) == 4


def test_a_batch_is_what_pytorch_geometric_makes(tmp_path):
    graphs = read(tmp_path, CLEAN).graphs
    ours = graphs.batch(np.array([3, 1, 0, 3]), torch.device("cpu"))
    each = []
    for smiles, y in [("C=O", 400.0), ("C", -2.0), ("CCO", 1.5), ("C=O", 400.0)]:
        x, bonds = map(torch.tensor, data.parse_molecule(smiles))
        edges = bonds.nonzero().T, bonds[bonds > 0] - 1
        each.append(Data(x, *edges, y=torch.tensor([[y]])))
    theirs = Batch.from_data_list(each)
    for name, tensor in ours._asdict().items():
        assert tensor.tolist() == theirs[name].tolist(), name


def test_zinc_is_read_whole(shared):
    table = data.read_molecules(shared / "data/molecules/zinc12k.csv", "target", 0)
    assert [len(table.train), len(table.valid), len(table.test)] == [10_000, 1000, 1000]
    assert table.graphs.node_counts.mean() == pytest.approx(23.16, abs=0.01)


@pytest.mark.parametrize("shape", [(3, 8, 12), (1, 8, 12)])
def test_muon_is_pytorchs_on_the_flattened_weight(shape):
    torch.manual_seed(0)
    start = torch.randn(2, *shape)
    ours = [torch.nn.Parameter(w.clone()) for w in start]
    theirs = [torch.nn.Parameter(w.flatten(0, 1).clone()) for w in start]
    optimizers = (
        muon.Muon(ours, 0.1, 0.2),
        torch.optim.Muon(theirs, 0.1, 0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn(shape)
            b.grad = a.grad.flatten(0, 1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b in zip(ours, theirs, strict=True):  # theirs rounds to bfloat16
        torch.testing.assert_close(a.flatten(0, 1), b, atol=4e-3, rtol=0)


def test_muon_calls_its_closure_before_the_step():
    weight = torch.nn.Parameter(torch.ones(8, 8))

    def closure():
        (loss := weight.square().sum()).backward()
        return loss

    assert muon.Muon([weight], 0.1, 0).step(closure) == 64
    assert (weight < 1).all()


@pytest.mark.parametrize(
    "options",
    [
        ("--model", "gine"),
        ("--model", "GINE", "--optimizer", "muon"),
        ("--order", 1),
        ("--optimizer", "muon"),
    ],
)
def test_the_models_learn_in_the_targets_units(chains, options):
    result = metrics("molecule_regression", *chains, "--epochs", 24, *options)
    assert 30 < result["constant_mae"] < 150
    assert 0.1 < result["mae"] <= result["rmse"] < result["constant_mae"] / 2
    assert result["rows"] == [95, 13, 13] and result["epochs"] == 24


def test_hops_reaches_the_network():
    settings = example("molecule_regression").LOCAL._asdict()
    args = Namespace(model="local", order=2, hops=3, **settings)
    assert example("graph_models").Regressor(args, [1], 1, 1).network.hops == 3


def test_the_model_is_left_at_its_best_check(tmp_path):
    """Training moves the prediction from 0 to 10, past the validation target of 3."""
    text = "smiles,target,split\nC,10,train\nC,10,train\nC,3,valid\nC,0,test"
    table = read(tmp_path, text)

    class Constant(torch.nn.Linear):
        def forward(self, batch):
            return self.bias.expand(len(batch.y), 1)

    args = Namespace(
        batch_size=2, order=1, hops=None, epochs=100, cpu_minutes=None, seed=0
    )
    vars(args).update(rate=0.15, weight_decay=0, optimizer="adamw")
    trainer = training.Trainer(args, table, lambda: Constant(99, 1), [0], np.ones(1))
    assert abs(trainer.fit()) < 0.8
    assert trainer.errors(table.test) == pytest.approx(3, abs=0.8)
    curve = list(trainer.curves["valid"].values())
    assert 15 <= len(curve) <= 20 and curve[-1] > 3


def test_a_run_fills_its_cpu_minutes_and_ends_within_them(
    chains, monkeypatch, tmp_path
):
    seconds = [20.0]  # a made-up clock: starting took 20 s, and a batch takes 1 s
    graphs = example("graph_batches").GraphArrays
    batch = graphs.batch

    def slow_batch(*args):
        seconds[0] += 1
        return batch(*args)

    monkeypatch.setattr(graphs, "batch", slow_batch)
    monkeypatch.setattr("time.process_time", lambda: seconds[0])
    options = *chains, "--model", "gine", "--curve", tmp_path / "curve.png"
    result = metrics("molecule_regression", *options, "--cpu-minutes", 2)
    assert 110 < result["cpu_seconds"] <= 120
    assert result["mae"] < result["constant_mae"] / 2
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="2"):  # those minutes are now spent
        metrics("molecule_regression", *options, "--cpu-minutes", 1)


def test_a_huge_molecule_is_refused_before_training(tmp_path, capsys):
    read(tmp_path, CLEAN + "C" * 1500 + ",1,train")
    with pytest.raises(SystemExit, match="2"):
        metrics("molecule_regression", "--data", tmp_path / "table.csv")
    message = capsys.readouterr().err
    assert "line 6: with this graph of 1500 nodes" in message and "remove it" in message


@pytest.mark.parametrize(
    "options, message",
    [
        (("--model", "gine", "--order", 2), "GINE has order 1"),
        (("--order", 1, "--hops", 2), "--hops needs the local network of order 2"),
        (("--curve", f"{__file__}/curve.png"), "cannot write into"),
    ],
)
def test_bad_options_are_refused_before_training(chains, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        metrics("molecule_regression", *chains, *options)
    assert message in capsys.readouterr().err


def test_the_chart_averages_the_seeds_of_a_budget(tmp_path, monkeypatch):
    keys = "model", "order", "cpu_minutes", "cpu_seconds", "mae"
    runs = [("local", 2, 9, 540, 1), ("local", 2, 3, 180, 4), ("local", 2, 9, 420, 3)]
    runs += [("gine", 1, 3, 180, 5)]
    lines = ["progress", *(json.dumps(dict(zip(keys, r, strict=True))) for r in runs)]
    assert plot_molecules.read_points(lines) == {
        "GINE": [(3, 5, 5, 5)],
        "local network, order 2": [(3, 4, 4, 4), (8, 2, 1, 3)],
    }
    file, image = tmp_path / "runs.jsonl", tmp_path / "chart.png"
    file.write_text("\n".join(lines))
    monkeypatch.setattr(sys, "argv", ["plot", str(file), "-o", str(image)])
    plot_molecules.main()
    assert image.read_bytes().startswith(b"\x89PNG")
