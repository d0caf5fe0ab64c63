"""Compiling C++ on first use, and finding it in the cache afterwards."""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_FLAGS = "-std=c++17 -O2 -march=native -ffp-contract=fast -fvisibility=hidden -fPIC"
_warned: set[str] = set()


def _compiled(*sources: str, common: str = "") -> ctypes.CDLL | None:
    """The sources as one library, or None after one warning for each cause.

    They are compiled side by side. `common` is one more, which other libraries share.
    """
    compiler = os.environ.get("CXX", "").strip() or "c++"
    try:
        return _load_or_build(sources, common, _command(compiler))
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        if cause not in _warned:
            _warned.add(cause)
            message = f"The native kernels could not be built with {compiler!r}, "
            message += f"so the layer runs in plain PyTorch: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None


def _command(compiler: str) -> list[str]:
    """Empty if there is no such compiler. Flags in $CXX follow ours, and so win."""
    if os.name != "posix":
        raise RuntimeError("they need Linux or macOS.")
    words = [compiler] if shutil.which(compiler) else shlex.split(compiler)
    flags = next((i for i, word in enumerate(words) if word[:1] == "-"), len(words))
    command = [*words[:flags], *_FLAGS.split(), *words[flags:]]
    return command if shutil.which(words[0]) else []


def _load_or_build(
    sources: Sequence[str], common: str, command: list[str]
) -> ctypes.CDLL:
    library = _cache_stem([*sources, common], command)
    for path in _intact_entries(library, ".so"):
        with contextlib.suppress(OSError):  # one that does not load is built again
            return ctypes.CDLL(str(path))
    if not command:
        raise RuntimeError("that compiler was not found. Set $CXX to g++ or clang++.")
    if not hasattr(sys, "_permeq_is_building"):  # once, however many files there are
        vars(sys)["_permeq_is_building"] = True
        notice = f"Building native kernels, which will be cached in {library.parent}"
        print(notice, file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:

        def run(output: str, *arguments: str | Path) -> Path:
            words = [*command, *arguments, "-o", Path(scratch, output)]
            done = subprocess.run(words, capture_output=True, errors="replace")
            if code := done.returncode:
                raise RuntimeError(f"it ended with {code}. {done.stderr[:2000]}")
            return Path(scratch, output)

        def compiled(number: int, source: str) -> Path:
            Path(scratch, f"{number}.cpp").write_text(source, encoding="utf-8")
            return run(f"{number}.o", "-c", Path(scratch, f"{number}.cpp"))

        with ThreadPoolExecutor() as pool:
            objects = [pool.submit(compiled, *unit) for unit in enumerate(sources, 1)]
            shared = _cache_stem([common], command)
            found = list(_intact_entries(shared, ".o"))[:1]
            if common and not found:
                found = [_store_entry(compiled(0, common), shared)]
        built = run("kernels.so", "-shared", *(job.result() for job in objects), *found)
        return ctypes.CDLL(str(_store_entry(built, library)))


def _cache_stem(sources: list[str], command: list[str]) -> Path:
    """The start of an entry's path. Without a command, it matches any compiler's."""
    programs = (Path(path).resolve() for path in map(shutil.which, command) if path)
    versions = [(path, path.stat().st_size, path.stat().st_mtime) for path in programs]
    name = _digest(repr([sources, _processor()]).encode())
    compiler = _digest(repr([command, versions]).encode()) if command else "*"
    return _cache_folder() / f"{name}-{compiler}"


def _store_entry(built: Path, stem: Path) -> Path:
    """An entry's name ends with the digest of its content, so that damage shows."""
    built.chmod(0o700)
    return built.replace(f"{stem}-{_digest(built.read_bytes())}{built.suffix}")


def _intact_entries(stem: Path, suffix: str) -> Iterator[Path]:
    for path in stem.parent.glob(f"{stem.name}-*{suffix}"):
        with contextlib.suppress(OSError):
            if path.stem.endswith(_digest(path.read_bytes())) and not _distrust(path):
                yield path


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(home).absolute() / "permeq"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if reason := _distrust(folder):
        advice = "Set $XDG_CACHE_HOME to a folder that only you can write to."
        raise RuntimeError(f"{reason} {folder}, so nothing in it is loaded. {advice}")
    return folder


def _distrust(path: Path) -> str:
    """Why code must not be loaded from here, if there is a reason."""
    status = path.stat()
    if status.st_uid != os.geteuid():
        return f"another user (uid {status.st_uid}) owns"
    return "others can write to" if status.st_mode & 0o022 else ""


def _processor() -> list[str]:
    """Unlike machines may share a home folder."""
    if not os.path.exists("/proc/cpuinfo"):
        return [platform.system(), platform.machine(), platform.version()]
    found = [platform.machine()]
    with open("/proc/cpuinfo") as lines:
        while line := lines.readline().strip():  # the first core is enough
            if line.startswith(("model", "cpu family", "flags", "Features", "CPU ")):
                found.append(line)
    return found


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
