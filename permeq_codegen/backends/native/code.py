"""Identifiers and lines of C++."""

from collections.abc import Iterable

from ...core import Signature
from ...core.listing import underscored
from ...program.products import source_width
from ...program.steps import Parameter, Step, Width
from ..python.source import wrap

_WIDTH = 88


class Identifiers(dict[Step, str]):
    """Each value's identifier: its name, with a number where that is taken."""

    def __missing__(self, step: Step) -> str:
        stem = underscored(*step.name or ())
        name, count = step.key if isinstance(step, Parameter) else stem, 1
        while name in self.values():
            name = f"{stem}_{(count := count + 1)}"
        self[step] = name
        return name


def channels(width: Width) -> str:
    """The template parameter for a channel count: In, or Out_edge."""
    return underscored(width.side.capitalize(), width.tensor.replace("*", "_times_"))


def widths(step: Step) -> list[str]:
    return [channels(width) for (width,) in step.type.channels]


def product_widths(signature: Signature, inputs: Iterable[Step]) -> list[str]:
    """A constant for the width of each product of these inputs."""
    lines, known = [], {widths(x)[0] for x in inputs}
    for product in signature.products:
        name = channels(source_width(product))
        factors = list(
            dict.fromkeys(channels(source_width(x)) for x in product.factors)
        )
        if known.issuperset(factors):
            fits = " &&~".join(f"({c}~==~{name}~||~{c}~==~1)" for c in factors)
            lines += wrapped(
                f"static constexpr int {name} = std::max({{{', '.join(factors)}}});"
            )
            lines += wrapped(
                f'static_assert({fits}, "factors~need~equal~channels,~or~1");'
            )
    return lines


def wrapped(text: str, indent: str = "    ") -> list[str]:
    """Lines that fit at any depth used here. A ~ is a space that is not broken."""
    return wrap(text, _WIDTH - 8, "", indent)


def comment(text: str) -> list[str]:
    return wrapped(f"// {text}", "// ")


def indented(lines: Iterable[str], by: str = "  ") -> list[str]:
    return [f"{by}{line}".replace("~", " ") if line else "" for line in lines]
