"""Compiling C++ on first use, and finding it in the cache afterwards."""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

_FLAGS = "-std=c++17 -O2 -march=native -ffp-contract=fast -fvisibility=hidden"
_warned: set[str] = set()


def _compiled(source: str) -> ctypes.CDLL | None:
    """The library, or None after one warning for each cause."""
    compiler = os.environ.get("CXX", "").strip() or "c++"
    try:
        return _load_or_build(source, _command(compiler))
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        if cause not in _warned:
            _warned.add(cause)
            message = f"The native kernels could not be built with {compiler!r}, "
            message += f"so the layer runs in plain PyTorch: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None


def _command(compiler: str) -> list[str]:
    """Any flags in $CXX follow ours, and so override them."""
    if os.name != "posix":
        raise RuntimeError("they need Linux or macOS.")
    words = [compiler] if shutil.which(compiler) else shlex.split(compiler)
    flags = next((i for i, word in enumerate(words) if word[:1] == "-"), len(words))
    if not shutil.which(words[0]):
        raise RuntimeError("that compiler was not found. Set $CXX to g++ or clang++.")
    return [*words[:flags], *_FLAGS.split(), "-shared", "-fPIC", *words[flags:]]


def _load_or_build(source: str, command: list[str]) -> ctypes.CDLL:
    """An entry is named by what it was built from, and by its own content."""
    programs = (Path(path).resolve() for path in map(shutil.which, command) if path)
    versions = [(path, path.stat().st_size, path.stat().st_mtime) for path in programs]
    key = _digest(repr([source, command, versions, _processor()]).encode())
    folder = _cache_folder()
    for path in folder.glob(f"{key}-*.so"):
        with contextlib.suppress(OSError):  # a damaged entry is built again
            intact = path.stem == f"{key}-{_digest(path.read_bytes())}"
            if intact and _is_ours(path):
                return ctypes.CDLL(str(path))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "kernels.cpp").write_text(source, encoding="utf-8")
        built = Path(scratch, "kernels.so")
        done = subprocess.run(
            [*command, str(built.with_suffix(".cpp")), "-o", str(built)],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise RuntimeError(f"it ended with {done.returncode}. {done.stderr[:2000]}")
        built.chmod(0o700)
        path = built.replace(folder / f"{key}-{_digest(built.read_bytes())}.so")
    return ctypes.CDLL(str(path))


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(home).absolute() / "permeq"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_ours(folder):
        raise RuntimeError(f"others can write to {folder}, so nothing in it is loaded.")
    return folder


def _is_ours(path: Path) -> bool:
    status = path.stat()
    return not status.st_mode & 0o022 and status.st_uid == os.geteuid()


def _processor() -> list[str]:
    """Unlike machines may share a home folder."""
    if not os.path.exists("/proc/cpuinfo"):
        return list(platform.uname()[:5])
    found = [platform.machine()]
    with open("/proc/cpuinfo") as lines:
        while line := lines.readline().strip():  # the first core is enough
            if line.startswith(("model", "cpu family", "flags", "Features", "CPU ")):
                found.append(line)
    return found


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
