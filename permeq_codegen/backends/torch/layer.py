"""The standalone layer file: the class, the fast path, helpers, then the ops."""

from ...spec.layer import LayerSpec
from ..progress import track
from ..python.expressions import counted
from ..python.source import CLASS_SLOT, check_class_name, format_python
from ..render import render
from .op_functions import (
    diagram_function,
    diagram_function_name,
    op_function,
    size_parameter,
)
from .parts import LayerParts, helpers_source


def layer_source(spec: LayerSpec) -> str:
    selection = spec.selection
    layer = LayerParts(spec)
    free_ops = selection.diagram_ops if layer.orbit else ()
    functions = [op_function(op, spec) for op in track(selection.ops, "Writing ops")]
    functions += [diagram_function(op, spec) for op in free_ops]
    slots = {
        "layer": layer,
        "selection": selection,
        "class_name": CLASS_SLOT,
        "op_count": counted(len(selection.ops), "op"),
        "size_parameter": size_parameter(selection.k1),
        "free_ops": {op.name: diagram_function_name(op) for op in free_ops},
    }
    body = render("layer/class.py.jinja", **slots) + "\n\n" + layer.schedule_source()
    tail = render("layer/registry.py.jinja", **slots)
    helpers = helpers_source("".join([body, *functions]), [layer])
    head = render("layer/head.py.jinja", body=f"{body}\n\n{helpers}", **slots)
    check_class_name(spec.class_name, "\n\n".join([head, *functions, tail]))

    width = spec.line_length
    pieces = [format_python(head.replace(CLASS_SLOT, spec.class_name), width)]
    for function in track(functions, "Formatting"):
        # These are written in black's style, so it has work only on a long line.
        fits = max(map(len, function.splitlines())) <= width
        pieces.append(function if fits else format_python(function, width))
    pieces.append(format_python(tail.replace(CLASS_SLOT, spec.class_name), width))
    return "\n\n".join(pieces)
