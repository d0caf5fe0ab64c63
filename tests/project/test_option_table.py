"""The manual's table of options that combine is true, and leaves none out."""

import re
from itertools import combinations, product
from pathlib import Path

import pytest

from permeq_codegen import PermeqError, generate
from permeq_codegen.cli import main
from permeq_codegen.spec.layer import layer_spec

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "generating.md").read_text()
SECTION = PAGE.partition("## Which options combine")[2].partition("\n## ")[0]
(HEAD, *ROWS), (_, *PAIRS) = (
    [line[2:-2].split(" | ") for line in table.splitlines() if line[1] == " "]
    for table in re.findall(r"(?:^\|.*\n)+", SECTION, re.MULTILINE)
)
ORDERS = {"k1": 2, "k2": 1}
EXAMPLES = {
    "PyTorch, dense": {},
    "--storage packed": {"storage": "packed"},
    "--storage sparse": {"storage": "sparse"},
    "--backend jax": {"backend": "jax"},
    "--backend cpp": {"backend": "cpp"},
    "--signature": {"k1": None, "k2": None, "signature": "a[n], b[n,m] -> [m]"},
    "--ops, --exclude-ops, --max-transfer": {"max_transfer": 0},
    "--basis orbit": {"basis": "orbit"},
    "--symmetric": {"symmetric": "both"},
    "--layout channels-first": {"layout": "channels-first"},
    "--factorized": {"factorized": True},
    "--exponents": {"exponents": True},
    "--tuned": {"tuned": True},
    "--native": {"native": True},
    "--runtime": {"runtime": "._permeq"},
    "--class-name": {"class_name": "Mine"},
    "orders above 3": {"k1": None, "k2": None, "signature": "[n,n,n,n] -> []"},
    "products, --prime": {
        "k1": None,
        "k2": None,
        "signature": "a[n] * b[n], a[n] -> [n]",
        "prime": True,
    },
}


def works(*labels, build=generate):
    options = dict(ORDERS)
    for label in labels:
        options |= EXAMPLES[label.replace("`", "")]
    try:
        return bool(build(**options))
    except PermeqError:
        return False


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_each_cell(row):
    option, *cells = row
    for column, cell in zip(HEAD[1:], cells, strict=True):
        assert works(column, option) == (cell == "yes"), column
        assert cell in ("yes", "no")


def test_rows_combine_but_for_the_listed_pairs():
    listed = {frozenset([a, b]) for a, others in PAIRS for b in others.split(", ")}
    refused = {
        frozenset([first[0], second[0]])
        for (first, second), place in product(
            combinations(ROWS, 2), range(1, len(HEAD))
        )
        if first[place] == second[place] == "yes"
        and not works(HEAD[place], first[0], second[0], build=layer_spec)
    }
    assert refused == listed


def test_every_option_is_in_the_table():
    command = main.get_command(None, "layer")
    names = {name for option in command.params for name in option.opts}
    shown = set(re.findall(r"--[\w-]+", SECTION))
    assert names - shown == {
        "--k1",
        "--k2",
        "--line-length",
        "-o",
        "--output",
        "--force",
    }
