"""Testing a vendored layer file against the definitions of its ops. Needs torch."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from .behaviour import (
    check_definition,
    check_equivariance,
    check_fast_path,
    check_masks,
)
from .structure import check_completeness, check_interface, check_ops
from .subject import CommandReader, Failure, NotALayer, Subject, read_source

_CHECKS = {
    "ops": check_ops,
    "reference": check_definition,
    "fast path": check_fast_path,
    "masks": check_masks,
    "equivariance": check_equivariance,
    "completeness": check_completeness,
}


@dataclass(frozen=True)
class Result:
    check: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok' if self.passed else 'FAIL':<4}  {self.check:<12}  {self.detail}"


def verify(path: Path, read_command: CommandReader) -> Iterator[Result]:
    """Run the file at `path`, then each check. The same file gives the same results."""
    source = read_source(path)
    try:
        subject = Subject.load(path, source, read_command)
        yield Result("interface", True, check_interface(subject))
    except NotALayer:
        raise
    except (Exception, SystemExit) as error:
        yield Result("interface", False, _cause(error, path))
        return
    for name, check in _CHECKS.items():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            try:
                result = Result(name, True, check(subject))
            except Exception as error:  # an edited file can raise anything
                result = Result(name, False, _cause(error, path))
        yield result


def _cause(error: BaseException, path: Path) -> str:
    if isinstance(error, Failure):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f"line {f.lineno}, in {f.name}: " for f in frames if f.filename == str(path)
    ]
    message = str(error).partition("\n")[0]
    return f"{''.join(places[-1:])}{type(error).__name__}: {message}"
