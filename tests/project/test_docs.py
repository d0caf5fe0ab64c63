"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(
        r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def commands(code):
    return re.findall(
        r"(?:^|\.venv/bin/)permeq-gen (.*)", code.replace("\\\n", ""), re.MULTILINE
    )


def has_code(page):
    return any(
        language == "python" or (language == "sh" and commands(code))
        for language, code in blocks(page)
    )


@pytest.mark.parametrize("page", [*filter(has_code, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {}
    try:
        for language, code in blocks(page):
            if language == "python":
                sys.path_importer_cache.pop(str(tmp_path), None)
                exec(code, namespace)
            elif code.startswith("# pyproject.toml"):
                Path("pyproject.toml").write_text(code)
            elif language == "sh":
                for command in commands(code):
                    result = cli(*shlex.split(command, comments=True))
                    assert result.exit_code == 0, result.output
    finally:
        for file in tmp_path.glob("*.py"):  # pages reuse names such as layer.py
            sys.modules.pop(file.stem, None)


def test_the_tutorial_makes_its_tensors_on_the_device_of_its_inputs(
    cli, tmp_path, monkeypatch
):
    page = [code for _, code in blocks(ROOT / "docs" / "tutorial.md")]
    settings = next(code for code in page if code.startswith("# pyproject.toml"))
    (tmp_path / "pyproject.toml").write_text(settings)
    assert cli("sync", "--config", tmp_path / "pyproject.toml").exit_code == 0
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"torch": torch, "nn": torch.nn}
    try:
        code = next(code for code in page if "class Counter" in code)
        exec(code, namespace)
    finally:
        for file in tmp_path.glob("*.py"):
            sys.modules.pop(file.stem, None)
    model = namespace["Counter"]()
    inputs = torch.tensor([[0, 1], [1, 2]]), torch.tensor([3])
    with torch.device("meta"):  # the default device, and not that of the inputs
        found = model(*inputs)
    torch.testing.assert_close(found, model(*inputs))


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`+[^`]*`+", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", prose):
        other = page.parent / target if target else page
        assert other.exists(), target
        assert not anchor or anchor in anchors(other), f"{target}#{anchor}"


def test_the_op_that_the_manual_shows_is_real():
    page = blocks(ROOT / "docs" / "partitions.md")
    (op,) = (code for _, code in page if code.startswith("def "))
    assert op in (ROOT / "generated" / "permeq_3to3.py").read_text()


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_manual_stays_short():
    assert sum(page.read_bytes().count(b"\n") for page in PAGES) <= 3000
