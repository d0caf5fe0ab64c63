"""The PyTorch layer file, with its class under the name that was asked for."""

from ..python.layer import formatted, layer_pieces
from ..python.source import CLASS_SLOT, check_class_name
from .parts import LayerParts


def layer_source(layer: LayerParts) -> str:
    name, layer.class_name = layer.spec.class_name, CLASS_SLOT
    classes = layer.part("tables"), layer.part("class")
    schedule = layer.schedule_source()
    pieces = layer_pieces(layer, *classes, *layer.library.public_classes(), schedule)
    check_class_name(name, "\n\n".join(pieces))
    named = [piece.replace(CLASS_SLOT, name) for piece in pieces]
    return formatted(named, layer.spec.line_length)
