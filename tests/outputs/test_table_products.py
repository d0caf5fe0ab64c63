"""Tables of products: each format's update computes the op that its row names."""

import json
import re
import shlex

import oracle
import pytest
import torch

from permeq_codegen.vendoring.header import read_header

SIGNATURE = "g[], A_1[n,m] * i1[m] * A_1[n,m] * g[] -> y[n]"
SIZES = {"n": 2, "m": 3}


def table(cli, *options):
    result = cli("table", "--signature", SIGNATURE, *options)
    assert result.exit_code == 0, result.output
    return result.stdout


def evaluated(update, x):
    """A printed update as an einsum, where x has the tensors by their printed names."""
    written, read = re.split(r"<-|\\leftarrow", update.replace("\\allowbreak", ""))
    read = re.sub(r"sum over .* of|\\sum_{.*?}", "", read)
    entries = [entry.strip(" $") for entry in [*re.split(r"\*|\\cdot", read), written]]
    parts = [re.fullmatch(r"(.*?)(\[.*|_{.*)?", entry).groups("") for entry in entries]
    *axes, result = (
        "".join(chr(96 + int(v)) for v in re.findall(r"\d", p)) for _, p in parts
    )
    factors = [x[name][..., 0] for name, _ in parts[:-1]]
    return torch.einsum(f"{','.join(axes)},{result}->{result}", *factors, torch.ones(2))


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "json"])
def test_each_update_is_its_op(cli, format):
    rows = json.loads(table(cli, "--format", "json"))["rows"][1:]
    text = table(cli, "--format", format, "--columns", "update")
    updates = re.findall(r"y\[i1\] <- [^\n\"]*|\$Y_.*\$", text)[1:]
    x = {"A_1": torch.randn(2, 3, 1), "i1": torch.randn(3, 1), "g": torch.randn(1)}
    x |= {"A": x["A_1"], "B": x["i1"], "C": x["g"]}
    axes = tuple((name, SIZES[name]) for name in "nmmnmn")
    assert len(rows) == 17
    for row, update in zip(rows, updates, strict=True):
        *reads, (_, written) = oracle.parts(row["name"])
        assert [f["name"] for f in row["factors"]] == [name for name, _ in reads]
        name = "".join(letters for _, letters in reads) + f"->{written}"
        product = oracle.outer([x[factor] for factor, _ in reads])
        torch.testing.assert_close(
            evaluated(update, x), oracle.apply(name, product, axes)[:, 0]
        )


def test_names_in_descriptions_stay_as_typed(cli):
    assert "of A_1 (the sum" in table(cli, "--format", "text")
    assert "of `A_1` (the sum" in table(cli, "--format", "markdown")
    latex = table(cli, "--columns", "description")
    assert r"of \texttt{A\_1} (the sum" in latex and r"\texttt{i1}" in latex


def test_the_header_and_the_settings_take_prime(cli, tmp_path):
    settings = tmp_path / "pyproject.toml"
    settings.write_text(
        "[[tool.permeq.table]]\nsignature = 'a[n,n]*b[n,n]->[n,n]'\n"
        "prime = true\noutput = 'ops.md'\n"
    )
    assert cli("sync", "--config", settings).exit_code == 0
    text = (tmp_path / "ops.md").read_text(encoding="utf-8")
    assert "The 2 prime operations" in text
    assert cli(*shlex.split(read_header(text).command)[1:]).stdout == text
