"""Compiling and caching: whatever goes wrong, the layer is right and says why once."""

import errno
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import oracle
import pytest
import torch
from layers import assert_same, needs_compiler

from permeq_codegen import generate
from permeq_codegen.api import import_source
from templates.runtime.native import build

SOURCE = 'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }'
ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.delenv("CXX", raising=False)
    return tmp_path / "a cache" / "permeq"


def in_new_process():
    script = (
        f"from {build.__name__} import _compiled as c; exit(c({SOURCE!r}).answer())"
    )
    return subprocess.Popen([sys.executable, "-W", "error", "-c", script], cwd=ROOT)


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("no compiler", "'no-such-c\\+\\+'.*not found"),
        ("failed build", "'c\\+\\+ --no-such-flag'(?s:.*)no-such-flag"),
        ("no place for a cache", "'c\\+\\+'.*Not a directory"),
        ("read-only cache", "'c\\+\\+'.*Permission denied"),
        ("open cache", "'c\\+\\+'.*others can write"),
        ("foreign cache", "'c\\+\\+'.*another user .* owns"),
    ],
)
@needs_compiler
@pytest.mark.usefixtures("unformatted")
def test_the_layer_is_right_and_warns_once(fault, cause, cache, monkeypatch):
    if fault == "no compiler":
        monkeypatch.setenv("CXX", "no-such-c++")
    elif fault == "failed build":
        monkeypatch.setenv("CXX", "c++ --no-such-flag")
    elif fault == "foreign cache":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif fault == "no place for a cache":
        cache.parent.touch()
    else:
        cache.mkdir(parents=True)
        cache.chmod(0o777 if fault == "open cache" else 0o500)
    if fault == "read-only cache" and os.access(cache, os.W_OK):  # as root always can
        denied = PermissionError(errno.EACCES, "Permission denied")
        monkeypatch.setattr(tempfile, "mkdtemp", mock.Mock(side_effect=denied))
    file = import_source(generate(1, 1, native=True) + f"# {fault}\n")
    x = torch.randn(2, 4, 3, dtype=torch.float64)
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        for width in 2, 5, 2:
            layer = file.PermEq1to1(3, width, dtype=torch.float64)
            assert_same(layer(x), oracle.layer_output(layer, x))
            assert not layer.uses_native(x)
    assert len(caught) == 1


@needs_compiler
def test_several_processes_build_at_once(cache):
    processes = [in_new_process() for _ in range(4)]
    assert [process.wait() for process in processes] == [42] * 4
    assert all(path.suffix == ".so" for path in cache.iterdir())


@needs_compiler
@pytest.mark.parametrize("damage", ["empty", "cut short", "one bit", "open to others"])
def test_a_damaged_entry_is_built_again(cache, damage):
    assert in_new_process().wait() == 42
    (entry,) = cache.iterdir()
    good, inode = entry.read_bytes(), entry.stat().st_ino
    flipped = good[:-1] + bytes([good[-1] ^ 1])
    contents = {"empty": b"", "cut short": good[:5000], "one bit": flipped}
    entry.write_bytes(contents.get(damage, good))
    if damage == "open to others":
        entry.chmod(0o777)
    assert in_new_process().wait() == 42
    assert entry.read_bytes() == good and entry.stat().st_ino != inode


@needs_compiler
def test_what_an_entry_depends_on(cache, monkeypatch):
    def builds(source=SOURCE):
        before = set(cache.glob("*"))
        with warnings.catch_warnings(action="error"):
            assert build._compiled(source).answer() == 42
        return set(cache.glob("*")) != before

    assert builds()
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)  # a cached entry needs no process
        assert not builds()
    assert builds(f"{SOURCE}\n")
    monkeypatch.setenv("CXX", " c++ -O1 ")
    assert builds()
    monkeypatch.setattr(build, "_processor", lambda: ["another"])
    assert builds()


@needs_compiler
def test_without_a_compiler_an_entry_for_this_processor_serves(monkeypatch):
    monkeypatch.setenv("CXX", "c++ -O1")
    assert build._compiled(SOURCE).answer() == 42
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(build, "_warned", set())
    assert build._compiled(SOURCE).answer() == 42
    monkeypatch.setattr(build, "_processor", lambda: ["another"])
    with pytest.warns(RuntimeWarning, match="not found"):
        assert build._compiled(SOURCE) is None


@needs_compiler
def test_a_build_is_announced_once_and_common_code_compiled_once(monkeypatch, capsys):
    monkeypatch.delattr(sys, "_permeq_is_building", raising=False)
    common, run = "int half() { return 21; }", mock.Mock(wraps=subprocess.run)
    monkeypatch.setattr(subprocess, "run", run)
    for factor in 2, 3:
        source = "int half();" + SOURCE.replace("42", f"{factor} * half()")
        assert build._compiled(source, common=common).answer() == 21 * factor
    assert sum("-c" in call.args[0] for call in run.call_args_list) == 3
    out, error = capsys.readouterr()
    assert not out and error.count("Building native kernels") == 1
    monkeypatch.delattr(sys, "_permeq_is_building")
    assert build._compiled(source, common=common) and not capsys.readouterr().err


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux", reason="LD_PRELOAD is Linux's")
def test_a_preloaded_openmp_runtime_comes_first(tmp_path):
    library = str(tmp_path / "libomp.so")
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    source = 'extern "C" void GOMP_parallel() {}'
    subprocess.run(command, input=source, text=True, check=True)
    script = f"""
from ctypes import CDLL, c_void_p, cast
from templates.runtime.native.threads import _thread_pool
assert _thread_pool()[0] == cast(CDLL({library!r}).GOMP_parallel, c_void_p).value
"""
    environment = os.environ | {"LD_PRELOAD": library, "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, check=True
    )
