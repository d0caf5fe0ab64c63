"""`permeq-gen rlc`, and the text that it writes."""

import ast
import subprocess
import sys
from pathlib import Path

import black
import pytest
from rlc_models import KINDS, source
from ruff.__main__ import find_ruff_bin

from permeq_codegen.api import import_source
from permeq_codegen.vendoring.header import content_digest, read_header

GENERATED = Path(__file__).parents[2] / "generated"


@pytest.mark.parametrize("data", ["vector", "set", "graph", "hypergraph", "sphere"])
def test_the_committed_files_are_current(cli, tmp_path, data):
    assert cli("rlc", "--data", data, "-o", str(tmp_path / "rlc.py")).exit_code == 0
    committed = (GENERATED / f"rlc_{data}.py").read_text()
    assert (tmp_path / "rlc.py").read_text() == committed


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_one_annotated_term_for_each_subset(cli, order):
    text = cli("rlc", "--data", "HyperGraph", "--order", str(order)).stdout
    command = f"permeq-gen rlc --data hypergraph --order {order}"
    assert read_header(text).command == command
    terms = import_source(text).NOISE_TERMS
    assert len(terms) == 2**order
    assert terms[-1].__doc__.count(" where ") + 1 == [1, 2, 5, 15][order - 1]


def test_a_diagonal_is_annotated_with_the_smaller_set():
    annotation = import_source(source("order4")).noise_of_i1_i3_i4.__doc__
    assert "u{i1,i3} where i1 = i4" in annotation
    assert "u{i1,i4} where i1 = i3" in annotation
    assert "Broadcast   i2\n" in annotation


@pytest.mark.parametrize("kind", KINDS)
def test_the_example_at_the_top_runs(kind):
    module = import_source(source(kind))
    lines = module.__doc__[module.__doc__.index("    model = ") :].splitlines()
    namespace = dict(vars(module))
    exec("\n".join(line[4:] for line in lines if line.startswith("    ")), namespace)
    assert namespace["labels"].abs().tolist() == [1] * 8


def test_files_stand_alone_and_build_no_tensor_on_import(tmp_path):
    for kind in KINDS:
        (tmp_path / f"rlc_{kind}.py").write_text(source(kind))
        for node in ast.walk(ast.parse(source(kind))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name).split(".")[0]
                assert name == "torch" or name in sys.stdlib_module_names
    program = f"""
import torch
class Forbid(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, *args, **kwargs):
        raise AssertionError(function)
with Forbid():
    import {", ".join(f"rlc_{kind}" for kind in KINDS)}
"""
    command = [sys.executable, "-W", "error", "-c", program]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-m", "ruff", "check"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("kind", ["vector", "sphere", "set", "graph", "order4"])
@pytest.mark.parametrize("width", [40, 88, 120])
def test_line_length_changes_only_the_layout(cli, kind, width):
    data, order, _ = KINDS[kind]
    options = ["--data", data, "--order", str(order), "--line-length", str(width)]
    text = cli("rlc", *options).stdout
    header = read_header(text)
    assert black.format_str(text, mode=black.Mode(line_length=width)) == text
    assert content_digest(header.body, "python") == read_header(source(kind)).digest
    assert max(map(len, text.splitlines())) <= width
    ruff = [find_ruff_bin(), "format", "--isolated", f"--line-length={width}", "-"]
    assert subprocess.check_output(ruff, input=text, text=True) == text


def test_class_name(cli):
    text = cli("rlc", "--data", "graph", "--class-name", "Voter").stdout
    assert "RGraphC" not in text
    assert read_header(text).command.endswith("--class-name Voter")
    assert import_source(text).Voter(2).sample(3, 4)[0].shape == (4, 3, 3, 2)


@pytest.mark.parametrize(
    "options, message",
    [
        ("", "--data"),
        ("--data tree", "set, graph, hypergraph, sphere, vector"),
        ("--data hypergraph --order 5", "from 1 to 4"),
        ("--data hypergraph --order 0", "from 1 to 4"),
        ("--data set --order 2", "--data hypergraph"),
        ("--data set --class-name 2fast", "identifier"),
        ("--data set --class-name classify", "collides"),
        ("--data set --class-name Noise", "collides"),
        ("--data set --line-length 3", "line-length"),
    ],
)
def test_bad_options_write_nothing(cli, tmp_path, options, message):
    result = cli("rlc", *options.split(), "-o", str(tmp_path / "rlc.py"))
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())
