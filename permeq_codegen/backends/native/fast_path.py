"""--native: the kernels as text in the layer's file, run in place of the schedule."""

from ...program.fusion import fuse
from ...program.lower import lower
from ..python.library import text_block
from ..python.tables import literal
from ..render import render
from ..torch.parts import FastPath, LayerParts
from .kernels import kernels_source
from .runtime import runtime_text


class Native(FastPath):
    def __init__(self, layer: LayerParts) -> None:
        self.layer = layer
        self.callee = f"{layer.prefix}_native"
        self.constant = f"{layer.prefix}_kernels".upper()

    def source(self) -> str:
        layer, library = self.layer, self.layer.library
        signature, pairs = layer.signature, layer.selection.pairs
        # Whatever the storage, since the kernels do the addressing themselves.
        schedule = fuse(lower(layer.spec).schedule)
        read = {pair.source for pair in pairs}
        tables = [
            list(signature.sets),
            {x.name: list(x.sets) for x in signature.inputs if x in read},
            {y.name: list(y.sets) for y in signature.outputs},
            {pair.key: (pair.source.name, pair.target.name) for pair in pairs},
        ]
        packed = layer.spec.storage == "packed"
        kind = library.use(f"native.layer._{'Packed' * packed}Native")
        kernels, headers = kernels_source(schedule, signature, backward=True)
        library.cpp_headers |= headers  # the layers of a network share one text
        text = runtime_text(*sorted(library.cpp_headers))
        runtime = library.shorten("native.source._CPP_RUNTIME", text)
        arguments = [f"{layer.prefix}_schedule", runtime, self.constant]
        arguments += map(literal, tables)
        library.define(self.callee, f"{self.callee} = {kind}({', '.join(arguments)})")
        kernels = text_block(kernels, library.width)
        return render("native/kernels.py.jinja", native=self, kernels=kernels)

    def methods(self) -> str:
        return render("native/methods.py.jinja", native=self)


class NativeProducts(FastPath):
    """The schedule itself runs, and calls the kernels for its contractions."""

    def __init__(self, layer: LayerParts) -> None:
        self.layer, self.callee = layer, f"{layer.prefix}_schedule"

    def methods(self) -> str:
        sources = dict.fromkeys(pair.source for pair in self.layer.selection.pairs)
        products = [source.factors for source in sources if source.factors]
        return self.layer.part("native_products", products=products)
