"""Packed and sparse files as text. Those in generated/ are linted with the project."""

import subprocess
import sys
import textwrap

import pytest

from permeq_codegen import generate
from permeq_codegen.api import import_source

OPTIONS = [
    {"signature": "[n,n]", "storage": "packed", "factorized": True, "exponents": True},
    {"signature": "a[n], b[n,m] -> [m,m]", "storage": "packed", "basis": "orbit"},
    {"signature": "[n,n] -> [n,n,n]", "storage": "sparse", "symmetric": "output"},
    {"signature": "a[n,n], b[] -> c[n,n], d[]", "storage": "sparse", "basis": "orbit"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("emitted")
    for number, options in enumerate(OPTIONS):
        (path / f"layer_{number}.py").write_text(generate(**options))
    return path


@pytest.mark.parametrize(
    "tool", ["format --check --diff", "check --select E,F,W,I,B,UP,SIM,RUF059"]
)
def test_ruff(folder, tool):
    command = [sys.executable, "-m", "ruff", *tool.split(), "--isolated", "."]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("number", range(len(OPTIONS)))
def test_the_example_in_the_docstring_gives_the_shape_that_it_says(folder, number):
    file = import_source((folder / f"layer_{number}.py").read_text())
    example = textwrap.dedent(file.__doc__.split("\n\n")[1])
    names = dict(vars(file))
    exec(example, names)
    which, _, shape = example.rpartition("# ")[2].rpartition(" is ")
    assert str(list(eval(which or "y", names).shape)) == shape
