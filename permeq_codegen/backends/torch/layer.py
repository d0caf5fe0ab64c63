"""The standalone layer file: the class, the fast path, the ops, then the helpers."""

from ...core import Term
from ...core.listing import counted
from ..progress import track
from ..python.source import CLASS_SLOT, check_class_name, fits, format_python
from .parts import LayerParts


def layer_source(layer: LayerParts) -> str:
    spec, selection, library = layer.spec, layer.selection, layer.library
    layer.class_name = CLASS_SLOT
    summary = layer.part("file", op_count=counted(len(selection.terms), "op"))
    body = [layer.part("tables"), layer.part("class"), layer.schedule_source()]
    free = selection.diagram_pairs.items() if layer.orbit else ()
    free_ops = [Term(pair, op) for pair, ops in free for op in ops]
    functions = [layer.op_function(t) for t in track(selection.terms, "Writing ops")]
    functions += map(layer.free_function, free_ops)
    tail = "\n\n".join([layer.part("registry", free_ops=free_ops), library.helpers()])
    head = "\n".join([summary, library.imports(), *body])
    check_class_name(spec.class_name, "\n\n".join([head, *functions, tail]))

    width = spec.line_length
    pieces = [format_python(head.replace(CLASS_SLOT, spec.class_name), width)]
    for function in track(functions, "Formatting"):
        # These are written in black's style, so it has work only on a long line.
        pieces.append(
            function if fits(function, width) else format_python(function, width)
        )
    pieces.append(format_python(tail.replace(CLASS_SLOT, spec.class_name), width))
    return "\n\n".join(pieces)
