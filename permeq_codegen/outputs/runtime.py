"""The module from which files with --runtime import their run-time code."""

from dataclasses import dataclass
from typing import ClassVar

from ..spec import options
from .output import Syntax


@dataclass(frozen=True)
class RuntimeSpec:
    line_length: int

    syntax: ClassVar[Syntax] = "python"

    def arguments(self) -> list[str]:
        return ["runtime", *options.line_length_arguments(self.line_length)]

    def body(self) -> str:
        from ..backends.python.library import runtime_module
        from ..backends.python.source import format_python

        return format_python(runtime_module(self.line_length), self.line_length)


def runtime_spec(*, line_length: int = options.DEFAULT_LINE_LENGTH) -> RuntimeSpec:
    return RuntimeSpec(options.checked_line_length(line_length))
