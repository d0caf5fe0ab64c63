"""A standalone layer file: its interface, the fast path, the ops, then the helpers."""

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
    head, *functions, tail = pieces
    # The functions are written in black's style, so it has work only on a long line.
    middle = (
        function if fits(function, width) else format_python(function, width)
        for function in track(functions, "Formatting")
    )
    head, tail = format_python(head, width), format_python(tail, width)
    return "\n\n".join([head, *middle, tail])
