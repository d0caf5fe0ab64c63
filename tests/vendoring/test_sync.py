"""`permeq-gen sync`, as a project that vendors a layer meets it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import black
import pytest

from permeq_codegen import __version__, generate

SETTINGS = """
[[tool.permeq.layer]]
k1 = 1
k2 = 1
output = "src/first.py"

[[tool.permeq.layer]]
k1 = 1
k2 = 0
output = "second.py"
"""
FIRST, SECOND, PYPROJECT = (
    Path("src/first.py"),
    Path("second.py"),
    Path("pyproject.toml"),
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PYPROJECT.write_text(SETTINGS)


@pytest.fixture
def synced(cli):
    assert cli("sync").exit_code == 0


def rewrite(path, change):
    text = path.read_text(encoding="utf-8")
    assert change(text) != text
    path.write_bytes(change(text).encode())


def snapshot():
    files = (path for path in Path().rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def narrowed(text):
    return black.format_str(text, mode=black.Mode(line_length=50))


def test_sync_writes_what_the_command_writes_and_only_once(cli, synced):
    assert FIRST.read_bytes().decode() == generate(1, 1)
    assert SECOND.read_bytes().decode() == generate(1, 0)
    before = snapshot()
    for arguments in ([], ["--check"], ["--force"]):
        result = cli("sync", *arguments)
        assert (result.exit_code, result.output) == (0, "2 files up to date\n")
    assert snapshot() == before


def test_every_kind_of_entry(cli):
    entries = {
        "table": ("k1 = 1\nk2 = 1", "table.md", "--k1 1 --k2 1"),
        "network": ("order = 1", "network.py", "--order 1"),
        "rlc": ('data = "set"', "rlc.py", "--data set"),
    }
    PYPROJECT.write_text(
        "".join(
            f'[[tool.permeq.{kind}]]\n{keys}\noutput = "{name}"\n'
            for kind, (keys, name, _) in entries.items()
        )
    )
    assert cli("sync").exit_code == cli("sync", "--check").exit_code == 0
    for kind, (_, name, options) in entries.items():
        assert cli(kind, *options.split(), "-o", f"direct/{name}").exit_code == 0
        assert Path(name).read_bytes() == Path("direct", name).read_bytes()


def test_settings_are_found_from_a_subfolder_or_given(cli, tmp_path, monkeypatch):
    Path("a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    assert cli("sync").exit_code == 0
    assert (tmp_path / FIRST).exists()
    monkeypatch.chdir(tmp_path.parent)
    assert cli("sync", "--check", "--config", str(tmp_path / PYPROJECT)).exit_code == 0


def test_check_names_stale_and_missing_files_and_writes_nothing(cli, synced):
    rewrite(PYPROJECT, lambda text: text.replace("k2 = 1", "k2 = 2"))
    SECOND.unlink()
    before = snapshot()
    result = cli("sync", "--check")
    assert result.exit_code == 1
    assert f"{FIRST} is stale" in result.output
    assert "second.py is missing" in result.output
    assert "settings say: permeq-gen --k1 1 --k2 2" in result.output
    assert re.search(r"^ +-\S.*\n(.*\n)* +\+[^+]", result.output, re.MULTILINE)
    assert len(result.output.splitlines()) < 30
    assert snapshot() == before
    assert cli("sync").exit_code == cli("sync", "--check").exit_code == 0


@pytest.mark.parametrize(
    "change",
    [
        narrowed,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(f"permeq-gen {__version__}", "permeq-gen 0.0.1"),
    ],
)
def test_a_reformatted_file_is_left_alone(cli, synced, change):
    rewrite(FIRST, change)
    before = snapshot()
    assert cli("sync", "--check").exit_code == cli("sync").exit_code == 0
    assert snapshot() == before
    assert cli("sync", "--force").exit_code == 0
    assert FIRST.read_bytes().decode() == generate(1, 1)


def test_a_new_line_length_is_applied_but_is_not_stale(cli, synced):
    rewrite(PYPROJECT, lambda text: text + "line-length = 60\n")
    assert cli("sync", "--check").exit_code == cli("sync").exit_code == 0
    assert SECOND.read_bytes().decode() == generate(1, 0, line_length=60)


def test_a_reformatted_file_follows_new_settings_without_force(cli, synced):
    rewrite(FIRST, narrowed)
    rewrite(PYPROJECT, lambda text: text.replace("k2 = 1", "k2 = 2"))
    assert cli("sync").exit_code == 0
    assert FIRST.read_bytes().decode() == generate(1, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text + "LIMIT = 3\n", "second.py was edited by hand"),
        (lambda text: text + "# Reviewed.\n", "second.py was edited by hand"),
        (lambda text: text + "<<<<<<< HEAD\n", "second.py was edited by hand"),
        (lambda text: "print('mine')\n", "second.py was not generated"),
    ],
)
def test_hand_work_is_overwritten_only_with_force(cli, synced, change, cause):
    rewrite(SECOND, change)
    FIRST.unlink()
    before = SECOND.read_bytes()
    direct = ["--k1", "1", "--k2", "0", "-o", "second.py"]
    for arguments, status in ((["sync", "--check"], 1), (["sync"], 2), (direct, 2)):
        result = cli(*arguments)
        assert result.exit_code == status
        assert cause in result.output and "--force" in result.output
    assert SECOND.read_bytes() == before
    assert FIRST.read_bytes().decode() == generate(1, 1)
    assert cli("sync", "--force").exit_code == cli("sync", "--check").exit_code == 0


def test_the_diff_shows_the_edit_and_not_the_reformatting(cli, synced):
    rewrite(FIRST, lambda text: narrowed(text) + "LIMIT = 3\n")
    assert "-LIMIT = 3" in cli("sync", "--check").output


def test_the_diff_of_a_long_file_shows_nothing_but_the_change(cli):
    rewrite(PYPROJECT, lambda text: text.replace("= 1", "= 2"))
    cli("sync")
    rewrite(FIRST, lambda text: text.replace("import torch", "import os\nimport torch"))
    changes = re.findall(r"^    ([-+](?![-+]).*)", cli("sync", "--check").output, re.M)
    assert changes == ["-import os"]


@pytest.mark.parametrize(
    "last_line",
    [
        'output = "second.py"\nbasis = "fourier"',
        'output = "second.py"\nclass-name = "Tensor"',
        'output = "src/first.py"',
        'output = "folder"',
        'output = "file/second.py"',
    ],
)
def test_a_bad_entry_stops_every_write(cli, last_line):
    Path("folder").mkdir()
    Path("file").touch()
    rewrite(PYPROJECT, lambda text: text.replace('output = "second.py"', last_line))
    result = cli("sync")
    assert result.exit_code == 2 and result.output.startswith("Error: ")
    assert not FIRST.parent.exists()


def test_a_read_only_file_stops_every_write(cli, monkeypatch):
    SECOND.touch()
    # The superuser can write anything, so a real mode would not do.
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != SECOND.name)
    result = cli("sync")
    assert result.exit_code == 2 and "read-only" in result.output
    assert not FIRST.exists()


def test_named_files_are_the_only_ones_synced(cli, synced, monkeypatch):
    for path in FIRST, SECOND:
        rewrite(path, lambda text: text + "LIMIT = 3\n")
    monkeypatch.chdir("src")
    result = cli("sync", "--force", "first.py", "../src/first.py")
    assert (result.exit_code, result.output) == (0, "wrote first.py\n")
    assert cli("sync", "--check", "./first.py").output == "1 file up to date\n"
    assert "edited by hand" in cli("sync", "--check", "../second.py").output
    result = cli("sync", "--force", "../second.py", "frist.py")
    assert result.exit_code == 2 and "did you mean first.py?" in result.stderr
    assert "LIMIT" in Path("../second.py").read_text()


@pytest.mark.parametrize(
    ("config", "folder"),
    [
        ("py/pyproject.toml", ".."),
        ("py/../py/pyproject.toml", ".."),
        (PYPROJECT, "py/.."),
    ],
)
def test_two_dots_after_a_link_lead_where_the_system_says(cli, config, folder):
    Path("real/py").mkdir(parents=True)
    Path("py").symlink_to("real/py")
    Path("real/ops.txt").write_text("a->a")
    Path(config).write_text(
        "[[tool.permeq.table]]\nk1 = 1\nk2 = 1\n"
        f'ops = "@{folder}/ops.txt"\noutput = "{folder}/paper/ops.tex"'
    )
    assert cli("sync", "--config", config).exit_code == 0
    assert Path("real/paper/ops.tex").exists() and not Path("paper").exists()


def test_the_pre_commit_hooks_fail_until_the_commit_has_the_files(cli, monkeypatch):
    hooks = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    check, write = map(shlex.split, re.findall("entry: permeq-gen (.*)", hooks))
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert [cli(*words).exit_code for words in (check, write, write, check)] == [1] * 4
    assert "second.py is not in the commit" in cli(*write).output
    subprocess.run(["git", "add", FIRST], check=True)
    Path(".gitignore").write_text("second.py\n")
    assert cli(*check).exit_code == cli(*write).exit_code == 0
    FIRST.unlink()
    assert [cli(*write).exit_code for _ in range(2)] == [1, 0]
