"""The main command, as users run it."""

import os
import pty
import re
import shlex
import subprocess
import sys

import click
import numpy
import pytest

import permeq_codegen
from permeq_codegen import PermeqError, generate, load
from permeq_codegen.cli import layer, main
from permeq_codegen.outputs.layer import layer_file
from permeq_codegen.vendoring.header import read_header

PROGRAM = [sys.executable, "-m", "permeq_codegen"]
SMALL = ["--k1", "1", "--k2", "1"]


def test_the_command_and_the_api_agree(cli, tmp_path):
    path = tmp_path / "new" / "folder" / "layer.py"
    assert cli(*SMALL, "-o", path).exit_code == 0
    assert path.read_bytes().decode() == cli(*SMALL).stdout == generate(1, 1)
    assert load(1, 1) is load(1, 1)
    assert load(1, 1, class_name="Mixer").Mixer.op_names == ("a->b", "a->a")


def test_help_and_version(cli):
    assert cli("--version").stdout == f"permeq-gen {permeq_codegen.__version__}\n"
    text = cli("--help").stdout
    assert all(word in text for word in ("--k1", "--tuned", "Examples", "verify"))


def test_help_has_every_option_under_a_heading_with_an_example_that_runs(cli):
    grouped = cli("--help").stdout.partition("Other options:")[0]
    for parameter in layer.command.params:
        assert re.search(f"^  (-., )?{parameter.opts[-1]}", grouped, re.MULTILINE)
    sections = re.findall(r"^\w[\w ]*:\n((?:  .*\n)+)", grouped, re.MULTILINE)
    assert len(sections) >= 4 and all("$ permeq-gen" in text for text in sections)
    for example in re.findall(r"\$ permeq-gen (.*)", grouped):
        options = layer.command.make_context("layer", shlex.split(example)).params
        del options["output"], options["force"]
        assert layer_file(**options).arguments()


@pytest.mark.parametrize(
    ("arguments", "expands"),
    [("table --caption %TEMP%", False), ("--ops *", False), ("verify *.py", True)],
)
def test_on_windows_only_paths_are_expanded(monkeypatch, arguments, expands):
    monkeypatch.setattr(sys, "argv", ["permeq-gen", *arguments.split()])
    monkeypatch.setattr(click.Command, "main", lambda self, **settings: settings)
    assert main() == {"windows_expand_args": expands}


@pytest.mark.parametrize("function", [generate, load])
@pytest.mark.parametrize("caught", [PermeqError, TypeError])
def test_an_unknown_keyword_gets_a_suggestion(function, caught):
    with pytest.raises(caught, match="'tune'; did you mean 'tuned'"):
        function(1, 1, tune=True)


def test_the_api_names_a_missing_order():
    with pytest.raises(PermeqError, match="k2"):
        generate(1)


def test_an_unchanged_file_is_not_touched(cli, tmp_path):
    path = tmp_path / "layer.py"
    cli(*SMALL, "-o", path)
    os.utime(path, (0, 0))
    assert "up to date" in cli(*SMALL, "-o", path).stderr
    assert path.stat().st_mtime == 0
    path.chmod(0o640)
    assert cli("--k1", 1, "--k2", 2, "-o", path).exit_code == 0
    assert path.stat().st_mode & 0o777 == 0o640 and os.listdir(tmp_path) == ["layer.py"]


def test_a_file_that_is_not_ours_needs_force(cli, tmp_path):
    path = tmp_path / "layer.py"
    path.write_text("precious = 1\n")
    result = cli(*SMALL, "-o", path)
    assert result.exit_code == 2 and "--force" in result.stderr
    assert path.read_text() == "precious = 1\n"
    assert cli(*SMALL, "-o", path, "--force").exit_code == 0
    assert path.read_text() == generate(1, 1)


@pytest.mark.parametrize(
    "arguments, reason",
    [
        ("--k1 -1 --k2 1", "k1 must be a whole number, 0 or more"),
        ("--k1 two --k2 1", "not a valid integer"),
        ("--k1 1", "--k2"),
        ("--k1 9 --k2 0", "at most 8 (this 9->0 layer has 21,147 ops)"),
        ("--k1 5 --k2 5", "115,975 ops"),
        ("--k1 8 --k2 8", "10,480,142,147 ops"),
        ("--k1 1000000000 --k2 1", "at most 8"),
        ("--k1 6 --k2 6 --basis orbit --ops abcdef->ghijkl", "4,213,597 diagram ops"),
        ("--k1 1 --k2 1 --class-name 3D", "identifier"),
        ("--k1 1 --k2 1 --class-name class", "identifier"),
        *[
            (f"--k1 1 --k2 1 --class-name {name}", "collides")
            for name in ("OPS", "a_to_a", "Tensor", "torch", "len", "_schedule", "ＯPS")
        ],
        ("--k1 1 --k2 1 --line-length 5", "from 40"),
        ("--k1 1 --k2 1 --basis fourier", "diagram, orbit"),
        ("--k1 1 --k2 1 --ops ab->a", "maps order 2 to 1"),
        ("--k1 1 --k2 1 --ops ,", "names no op"),
        ("--k1 1 --k2 1 --ops a->a --max-transfer 0", "no op is left"),
        ("--k1 1 --k2 1 --ops @missing.txt", "cannot read missing.txt"),
        ("--k1 1 --k2 1 --ops @~nobody-here/o", "cannot read ~nobody-here/o"),
    ],
)
def test_bad_input_names_its_cause_and_loses_nothing(cli, tmp_path, arguments, reason):
    path = tmp_path / "layer.py"
    path.write_text(generate(1, 0))
    result = cli(*arguments.split(), "-o", path)
    assert result.exit_code == 2 and reason in result.stderr
    assert path.read_text() == generate(1, 0)


@pytest.mark.parametrize(
    "options", [{"tuned": "no"}, {"ops": 3}, {"max_transfer": 1.5}]
)
def test_the_api_checks_types(options):
    with pytest.raises(PermeqError, match="must be"):
        generate(1, 1, **options)


def test_the_api_takes_numpy_integers_and_any_iterable_of_ops():
    ops = (name for name in ["a->a"])
    text = generate(numpy.int64(1), numpy.int32(1), ops=ops, max_transfer=numpy.int8(1))
    assert text == generate(1, 1, ops="a->a", max_transfer=1)


def test_paths_as_users_mistype_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.txt").write_text("a->a")
    for arguments, reason in [
        ([*SMALL, "-o", "new/"], "add a file name"),
        ([*SMALL, "--ops", "ops.txt"], "write @ops.txt"),
        (["sync", "--config", "~nobody-here/pyproject.toml"], "~nobody-here"),
    ]:
        result = cli(*arguments)
        assert result.exit_code == 2 and reason in result.stderr
    # As in a shell, a ~ that names no user is part of the name.
    assert cli(*SMALL, "-o", "~nobody-here.py").exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"ops.txt", "~nobody-here.py"}


def test_an_unwritable_path(cli, tmp_path):
    (tmp_path / "file").write_text("")
    for path in tmp_path, tmp_path / "file" / "layer.py", tmp_path / ("x" * 300):
        result = cli(*SMALL, "-o", path)
        assert result.exit_code == 2 and "cannot write" in result.stderr


def test_the_header_has_the_canonical_command(cli, tmp_path):
    listed = tmp_path / "my ops.txt"
    listed.write_bytes(
        "\ufeff# mine\r\nIJ → JI, ab->ba\r\n{1},{2},{3},{4}\r\n".encode()
    )
    text = cli(
        "--layout", "Channels_First", "--k2=2", "--k1", 2, "--ops", f"@{listed}"
    ).stdout
    command = "permeq-gen --k1 2 --k2 2 --ops 'ab->cd,ab->ba' --layout channels-first"
    assert read_header(text).command == command
    assert cli(*shlex.split(command)[1:]).stdout == text


def test_subsets(cli):
    assert '"->aa": scalar_to_aa' in cli("--k1", 0, "--k2", 2, "--ops", "->aa").stdout
    assert len(load(3, 3, max_transfer=1, exclude_ops="aaa->bbb,abc->abc").OPS) == 124
    assert list(load(2, 2, symmetric="input", ops="ab->ba,ab->ab").OPS) == ["ab->ab"]
    assert len(load(5, 5, symmetric="both", max_transfer=0).OPS) == 7 * 7


def test_generating_is_deterministic_and_never_imports_torch():
    script = (
        "import sys, permeq_codegen.cli\n"
        "assert not {'black', 'jinja2', 'sympy'} & set(sys.modules)\n"
        "print(permeq_codegen.generate(3, 2, tuned=True, basis='orbit'))\n"
        "assert 'torch' not in sys.modules"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


def test_progress_shows_on_a_terminal_only(cli):
    arguments = ["--k1", "4", "--k2", "3"]
    screen, terminal = pty.openpty()
    child = subprocess.Popen(
        [*PROGRAM, *arguments], stdout=subprocess.DEVNULL, stderr=terminal
    )
    os.close(terminal)
    shown = b""
    while b"%" not in shown:
        shown += os.read(screen, 1024)  # raises once the child has gone
    child.kill()
    child.wait()
    os.close(screen)
    assert b"Writing ops" in shown and cli(*arguments).stderr == ""
