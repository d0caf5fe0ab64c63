"""Files and settings that version 0.1.0 left in users' repositories."""

import shutil
import textwrap
from pathlib import Path

import pytest

from permeq_codegen.vendoring.header import read_header

RELEASED = Path(__file__).parent / "released"
SYNTAXES = {
    "layer.py.txt": "python",
    "rlc.py.txt": "python",
    "table.tex": "latex",
    "table.md": "markdown",
    "table.txt": "text",
    "table.json": "json",
}


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_released_file_is_ours_and_not_edited(name):
    text = (RELEASED / name).read_text(encoding="utf-8")
    header = read_header(text)
    assert (header.version, header.syntax) == ("0.1.0", SYNTAXES[name])
    assert header.command in text and not header.is_edited
    assert read_header("b".join(text.rsplit("a", 1))).is_edited


@pytest.mark.parametrize("name", ["layer.py.txt", "rlc.py.txt"])
def test_nor_is_it_once_its_header_and_imports_are_tidied(name):
    *head, body = (RELEASED / name).read_text(encoding="utf-8").split("\n", 3)
    tidied = body.replace(
        "import torch\nfrom torch import Tensor, nn\n",
        "from torch import nn\nfrom torch import Tensor\nimport torch\n",
    )
    lines = [textwrap.fill(line, 72, subsequent_indent="#   ") for line in head]
    assert tidied != body and lines != head
    assert not read_header("\n".join([*lines, tidied])).is_edited


def test_released_settings_bring_their_files_up_to_date(cli, tmp_path):
    settings = shutil.copytree(RELEASED, tmp_path / "project") / "settings.toml"
    assert cli("sync", "--config", settings).exit_code == 0
    assert cli("sync", "--check", "--config", settings).stdout == "6 files up to date\n"
