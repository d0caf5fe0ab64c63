"""Standard output that is full, closed, abandoned or not UTF-8."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from permeq_codegen import generate
from permeq_codegen.cli import main

SMALL = "--k1 1 --k2 1"
COMMANDS = [
    SMALL,
    f"table {SMALL}",
    "explain a->a",
    "sync",
    "sync --check",
    "verify layer.py",
    "--help",
    "--version",
]
TABLES = "".join(
    f'[[tool.permeq.table]]\nk1 = 1\nk2 = 1\ncaption = "κ"\noutput = "{name}"\n'
    for name in ("Łódź/a.md", "b.md")
)


class Disk(io.RawIOBase):
    """Takes at most 100 bytes in one write, as a raw stream may, and `room` in all."""

    def __init__(self, room):
        self.room, self.taken = room, b""

    def writable(self):
        return True

    def close(self):
        pass  # it serves several runs

    def write(self, data):
        if not (count := min(len(data), 100, self.room - len(self.taken))):
            raise OSError(28, "No space left on device")
        self.taken += bytes(data[:count])
        return count


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(TABLES, encoding="utf-8")
    Path("layer.py").touch()

    def run(command, stream):
        stdout = stream and io.TextIOWrapper(stream, "cp1252")
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", stdout)
            main(command.split())
        return stop.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_failed_write_is_status_2_and_one_line(run, command, is_closed):
    status, errors = run(command, None if is_closed else Disk(5))
    assert status == 2 and errors.count("\n") == 1
    assert errors.startswith("Error: cannot write to standard output: ")


def test_short_writes_are_finished(run):
    disk = Disk(10**6)
    assert run(SMALL, disk) == (0, "")
    assert disk.taken.decode() == generate(1, 1)


def test_writing_a_file_needs_no_standard_output(run):
    assert run(f"{SMALL} -o layer.py", None) == (0, "wrote layer.py\n")


def test_a_reader_that_stops_does_not_stop_the_work(run):
    reader, writer = os.pipe()
    os.close(reader)
    assert run("sync", io.FileIO(writer, "w")) == (0, "")
    assert Path("b.md").exists()


def test_text_that_the_locale_lacks(run):
    disk = Disk(10**6)
    assert run("sync", disk) == (0, "")
    Path("pyproject.toml").write_text(TABLES.replace("κ", "λ"), encoding="utf-8")
    assert run("sync --check", disk) == (1, "")
    Path("Łódź/layer.py").write_text(generate(1, 0), encoding="utf-8")
    assert run("verify Łódź/layer.py", disk) == (0, "")
    for text in "wrote Łódź/a.md", "wrote b.md", "κ", "Łódź/layer.py":
        assert text in disk.taken.decode()


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_real_file_that_reaches_its_limit(tmp_path, unbuffered):
    script = 'ulimit -f 1; "$0" -B -m permeq_codegen --help > "$1"'
    result = subprocess.run(
        ["sh", "-c", script, sys.executable, tmp_path / "out"],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        capture_output=True,
    )
    assert result.returncode == 2
    assert result.stderr == b"Error: cannot write to standard output: File too large\n"
