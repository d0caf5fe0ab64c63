"""Every kind of install finds the templates, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from permeq_codegen import generate

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("kind", ["wheel", "editable", "git"])
def test_install(kind, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for folder in "permeq_codegen", "templates":
        shutil.copytree(ROOT / folder, source / folder)
    for file in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / file, source)
    identity = (
        "-c user.name=test -c user.email=test@example.org -c commit.gpgsign=false"
    )
    for git in "init -q", "add .", f"{identity} commit -qm source":
        subprocess.run(["git", *git.split()], cwd=source, check=True)

    # The dependencies are borrowed from this environment, so nothing is downloaded.
    venv.create(environment, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(environment)})
    Path(packages, "zz_borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = {
        "wheel": [source],
        "editable": ["-e", source],
        "git": [f"git+{source.as_uri()}"],
    }
    python = environment / "bin" / Path(sys.executable).name
    install = (
        "-m pip install -q --no-deps --no-index --no-build-isolation --ignore-installed"
    )
    subprocess.run([python, *install.split(), *target[kind]], check=True)
    if kind != "editable":
        shutil.rmtree(source)

    command = [environment / "bin" / "permeq-gen", "--k1", "2", "--k2", "1"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == generate(2, 1)
    where = [python, "-c", "import permeq_codegen; print(permeq_codegen.__file__)"]
    assert str(tmp_path) in subprocess.check_output(where, cwd=tmp_path, text=True)
