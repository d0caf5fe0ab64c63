"""A standalone layer file: its interface, the fast path, the ops, then the helpers."""

from collections.abc import Iterator

from ...core.listing import counted
from ..progress import track
from .parts import PythonParts
from .source import fits, format_python


def layer_pieces(layer: PythonParts, *interface: str) -> list[str]:
    """`interface` is all that stands between the imports and the ops."""
    terms = layer.selection.terms
    summary = layer.part("file", op_count=counted(len(terms), "op"))
    functions = [layer.op_function(term) for term in track(terms, "Writing ops")]
    functions += map(layer.free_function, layer.free_ops)
    tail = [layer.part("registry", free_ops=layer.free_ops), layer.library.helpers()]
    head = [summary, layer.library.imports(), *interface]
    return ["\n".join(head), *functions, "\n\n".join(tail)]


def formatted(pieces: list[str], width: int) -> str:
    def parts() -> Iterator[str]:
        head, *functions, tail = pieces
        yield format_python(head, width)
        for function in track(functions, "Formatting"):
            # These are written in black's style, so it has work only on a long line.
            yield function if fits(function, width) else format_python(function, width)
        yield format_python(tail, width)

    return "\n\n".join(parts())
