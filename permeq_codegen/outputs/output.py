"""What the command line and `sync` need from anything that we generate."""

from typing import Literal, Protocol

Syntax = Literal["python", "cpp", "latex", "markdown", "text", "json"]


class Output(Protocol):
    """Validated options for one file. Making one is quick; `body` does the work."""

    @property
    def syntax(self) -> Syntax: ...

    def arguments(self) -> list[str]:
        """The canonical command after "permeq-gen", without -o."""
        ...

    def body(self) -> str:
        """The whole file but for its header."""
        ...
