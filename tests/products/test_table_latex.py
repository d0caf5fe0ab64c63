"""The tables compile with pdflatex and stay within the page."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from permeq_codegen.cli import table
from permeq_codegen.vendoring.header import stamped

pytestmark = pytest.mark.skipif(
    shutil.which("pdflatex") is None, reason="pdflatex is not installed"
)

GENERATED = Path(__file__).resolve().parents[2] / "generated"
EVERY_COLUMN = (
    "number name partition diagram pattern update description "
    "summation transfer broadcast"
)
SHORT = [
    {"k1": 0, "k2": 0, "diagrams": True},
    {"k1": 0, "k2": 3, "diagrams": True},
    {"k1": 3, "k2": 0, "diagrams": True},
    {"k1": 2, "k2": 2},
    {"k1": 2, "k2": 2, "diagrams": True},
    {"k1": 2, "k2": 2, "basis": "orbit"},
    {"k1": 2, "k2": 2, "columns": "number,name,summation,transfer,broadcast"},
    {"k1": 2, "k2": 2, "columns": "name", "float": False},
    {"k1": 3, "k2": 3, "symmetric": "both", "basis": "orbit", "diagrams": True},
    {
        "k1": 4,
        "k2": 4,
        "ops": "abcd->efgh,aaaa->aaaa",
        "diagrams": True,
        "float": False,
    },
    {"k1": 8, "k2": 8, "ops": "abcdefgh->ijklmnop,aaaaaaaa->aaaaaaaa"},
]


def paper(fragments, options="10pt", preamble=""):
    """A document that loads only the packages that the fragments ask for."""
    packages = {re.search(r"^% +(\\usepackage.*)", f, re.M)[1] for f in fragments}
    body = "".join(f"Some text.\n{f}More text.\\clearpage\n" for f in fragments)
    head = rf"\documentclass[{options}]{{article}}{preamble}{''.join(sorted(packages))}"
    return f"{head}\n\\begin{{document}}\n{body}\\end{{document}}\n"


def faults(document, folder):
    """The errors, overfull boxes and overlong floats that pdflatex reports."""
    (folder / "paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, timeout=600)
    log = (folder / "paper.log").read_text(encoding="latin-1")
    found = re.findall(r"^!.*|Overfull.*|Float too large.*|Missing char.*", log, re.M)
    return found + ["pdflatex failed"] * (run.returncode != 0)


def pages(folder):
    if shutil.which("pdftotext") is None:
        pytest.skip("pdftotext is not installed")
    command = ["pdftotext", "-layout", "-enc", "UTF-8", folder / "paper.pdf", "-"]
    return subprocess.check_output(command, encoding="utf-8").split("\f")[:-1]


def test_the_check_sees_an_overfull_box(tmp_path):
    document = paper([stamped(table.product(1, 1))], preamble=r"\textwidth=3cm")
    assert any("Overfull" in fault for fault in faults(document, tmp_path))


@pytest.mark.parametrize(
    ("options", "preamble"),
    [("10pt", ""), ("11pt", ""), ("twocolumn", r"\usepackage{times}")],
)
def test_fragments_fit_a_paper(tmp_path, options, preamble):
    fragments = [stamped(table.product(**case)) for case in SHORT]
    assert faults(paper(fragments, options, preamble), tmp_path) == []


def test_the_generated_tables_fit_the_narrowest_page(tmp_path):
    fragments = [path.read_text("utf-8") for path in sorted(GENERATED.glob("*.tex"))]
    assert len(fragments) == 15
    assert faults(paper(fragments), tmp_path) == []


@pytest.mark.parametrize(
    "case",
    [
        {"k1": 2, "k2": 2, "columns": EVERY_COLUMN},
        {"k1": 0, "k2": 2, "float": True},
        {"k1": 2, "k2": 0},
    ],
)
def test_a_standalone_table_is_one_page(tmp_path, case):
    assert faults(stamped(table.product(**case, standalone=True)), tmp_path) == []
    assert len(pages(tmp_path)) == 1


def test_a_long_table_repeats_its_head_and_loses_no_row(tmp_path):
    document = stamped(table.product(3, 3, diagrams=True, standalone=True))
    assert faults(document, tmp_path) == []
    printed = pages(tmp_path)
    assert len(printed) > 1
    assert all(re.search(r"# +Partition +Diagram +Pattern", page) for page in printed)
    numbers = re.findall(r"^ {0,2}(\d+) +[{(]", "".join(printed), re.MULTILINE)
    assert list(map(int, numbers)) == list(range(1, 204))


def test_a_long_table_gives_a_paper_its_two_columns_back(tmp_path):
    check = r"\csname if@twocolumn\endcsname\else\errmessage{one column}\fi "
    fragment = stamped(table.product(2, 2, float=False)) + check
    assert faults(paper([fragment], "twocolumn"), tmp_path) == []


@pytest.mark.parametrize("floating", [True, False])
def test_a_caption_prints_as_typed(tmp_path, floating):
    caption = r"my_ops: 100% & $5 #1 {x} \input a^b ~ <c|d> --k1 κ"
    spec = table.product(
        1, 1, caption=caption, label="t:a_b", standalone=True, float=floating
    )
    assert faults(stamped(spec), tmp_path) == []
    assert f"Table 1: {caption}" in " ".join(pages(tmp_path)[0].split())
    assert r"\newlabel{t:a_b}{{1}" in (tmp_path / "paper.aux").read_text()


def test_symbols_in_a_caption_need_no_package(tmp_path):
    caption = "".join(map(chr, range(33, 127))) + "é2→2≤≥≠∈∑∞⊗n²x₁λΣ"
    fragment = stamped(table.product(1, 1, caption=" ".join(caption)))
    assert faults(paper([fragment]), tmp_path) == []
