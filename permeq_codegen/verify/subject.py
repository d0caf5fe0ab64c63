"""The file under test, and calling it in the same way whatever its options."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..core import Op, parse_op
from ..errors import PermeqError
from ..spec.layer import LayerSpec
from ..vendoring.header import Header, read_header
from .definition import Definition, symmetrised

CommandReader = Callable[[str], LayerSpec | None]


class Failure(Exception):
    """A check found a difference."""


class NotALayer(PermeqError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is not a layer file: {reason}")


def read_source(path: Path) -> str:
    """The text of `path`, unless it plainly holds something other than a layer."""
    source = path.read_text(encoding="utf-8-sig", errors="replace")
    header = read_header(source)
    if header and not header.command.startswith("permeq-gen --"):
        raise NotALayer(path, f"it was made by `{header.command}`")
    if not header and not ("OPS" in source and "reference_forward" in source):
        raise NotALayer(path, "it has no permeq-gen header, OPS or reference_forward")
    return source


@dataclass(frozen=True)
class Subject:
    module: Any
    cls: Any
    header: Header | None
    read_command: CommandReader

    @classmethod
    def load(cls, path: Path, source: str, read_command: CommandReader) -> "Subject":
        # Compiled from the text, so that no cached bytecode is read or left behind.
        module = sys.modules["permeq_verified"] = ModuleType("permeq_verified")
        module.__file__ = str(path)
        folder = str(path.resolve().parent)
        sys.path.append(folder)  # an edited file may import its neighbours
        try:
            exec(compile(source, str(path), "exec"), vars(module))
        finally:
            sys.path.remove(folder)
        header = read_header(source)
        for value in vars(module).values():
            defined_here = (
                isinstance(value, type) and value.__module__ == module.__name__
            )
            if defined_here and hasattr(value, "op_names"):
                return cls(module, value, header, read_command)
        reason = "it defines no class with op_names"
        raise Failure(reason) if header else NotALayer(path, reason)

    @cached_property
    def promised(self) -> LayerSpec | None:
        """The options in the header's command, if this version can read them."""
        return self.read_command(self.header.command) if self.header else None

    @cached_property
    def definition(self) -> Definition:
        return Definition(
            ops=[
                parse_op(name, self.cls.k1, self.cls.k2) for name in self.cls.op_names
            ],
            biases=[Op.of("", pattern) for pattern in self.cls.bias_patterns],
            distinct=self.cls.basis == "orbit",
            symmetric_output=self.cls.symmetric in ("output", "both"),
        )

    @cached_property
    def size(self) -> int:
        return self.definition.size()

    def random_input(self, batch: int, n: int, channels: int) -> Tensor:
        return torch.randn(batch, *[n] * self.cls.k1, channels, dtype=torch.float64)

    def admissible(self, x: Tensor) -> Tensor:
        """`x`, made symmetric if the layer assumes that."""
        return symmetrised(x) if self.cls.symmetric in ("input", "both") else x

    def call(
        self, function: Callable[..., Tensor], x: Tensor, n: int, **options: Any
    ) -> Tensor:
        """`function(x)` with x and the result channels-last, whatever the layout."""
        if self.cls.k1 == 0 and "mask" not in options:
            options["n"] = n
        if self.cls.layout == "channels-last":
            return function(x, **options)
        y = function(x.movedim(-1, -1 - self.cls.k1).contiguous(), **options)
        return y.movedim(-1 - self.cls.k2, -1)


def differs(got: Tensor | None, wanted: Tensor) -> bool:
    """Whether `got` is not `wanted`, to within the rounding of its own dtype."""
    if got is None or got.shape != wanted.shape:
        return True
    tolerance = 1e-9 if got.dtype == torch.float64 else 1e-3
    error = (got.double() - wanted).abs()
    return not (error <= tolerance * (1 + wanted.abs().max())).all()
