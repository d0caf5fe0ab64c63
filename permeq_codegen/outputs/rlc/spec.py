"""The validated options of one classifier file."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ...errors import PermeqError
from ...spec import options
from ..output import Syntax

MAX_ORDER = 4


@dataclass(frozen=True)
class Kind:
    """A kind of data. Its order counts the axes of size n; a hypergraph's is free."""

    class_name: str
    order: int


KINDS = {
    "set": Kind("RSetC", 1),
    "graph": Kind("RGraphC", 2),
    "hypergraph": Kind("RHypergraphC", 3),
    "sphere": Kind("RSphereC", 1),
    "vector": Kind("RLC", 0),
}


@dataclass(frozen=True)
class RlcSpec:
    data: str
    order: int
    class_name: str
    line_length: int

    syntax: ClassVar[Syntax] = "python"

    def arguments(self) -> list[str]:
        words = ["rlc", "--data", self.data]
        if self.data == "hypergraph":
            words += ["--order", str(self.order)]
        if self.class_name != KINDS[self.data].class_name:
            words += ["--class-name", self.class_name]
        return words + options.line_length_arguments(self.line_length)

    def body(self) -> str:
        from ...backends.python.source import check_class_name, format_python
        from .source import classifier_source

        source = partial(classifier_source, self.data, self.order)
        if self.class_name != (default := KINDS[self.data].class_name):
            check_class_name(self.class_name, source(default))
        return format_python(source(self.class_name), self.line_length)


def rlc_spec(
    data: str,
    *,
    order: int | None = None,
    class_name: str | None = None,
    line_length: int = options.DEFAULT_LINE_LENGTH,
) -> RlcSpec:
    """Validate a classifier's options."""
    data = options.choice("data", data, tuple(KINDS))
    kind = KINDS[data]
    if order is None:
        order = kind.order
    elif data == "hypergraph":
        order = options.whole_number("order", order, 1, MAX_ORDER)
    elif options.whole_number("order", order, 0) != kind.order:
        raise PermeqError(
            f"{data} data has order {kind.order}, not {order}: leave --order out, "
            f"or use --data hypergraph for any order from 1 to {MAX_ORDER}"
        )
    name = kind.class_name if class_name is None else class_name
    width = options.checked_line_length(line_length)
    return RlcSpec(data, order, options.identifier("class-name", name), width)
