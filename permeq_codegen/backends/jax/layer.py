"""The JAX layer file: `init`, `apply`, the schedule and the ops."""

from ...program.steps import Parameter
from ...spec.layer import LayerSpec
from ..python.layer import formatted, layer_pieces
from ..python.library import Library
from ..python.parts import PythonParts
from ..python.schedule import schedule_source
from ..python.splitting import split_parameters
from ..python.tables import literal
from .dense import JNP, Dense, OneOp


class JaxParts(PythonParts):
    printer_type, op_printer_type = Dense, OneOp
    random_input, rank = "jnp.ones(({}))", "x.ndim"

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__(spec, Library())
        self.library.use(JNP)
        first = ["jax"] if self.signature.is_plain else ["jax/signature", "jax"]
        self.folders = first + self.folders

    def schedule_source(self) -> str:
        schedule = split_parameters(self.program.schedule, cast_biases=False)
        return schedule_source(schedule, self.printer())

    @property
    def shape_table(self) -> str:
        """Weights come first: they show the channel counts of absent biases."""
        shapes = {}
        for step in self.program.of_kind(Parameter):
            rows = () if step.type.rows is None else (step.type.rows,)
            widths = ("_".join(filter(None, width)) for (width,) in step.type.channels)
            shapes[step.key] = (*rows, *widths)
        return literal(shapes)


def jax_source(spec: LayerSpec) -> str:
    layer = JaxParts(spec)
    parts = map(layer.part, ["tables", "init", "apply", "checks"])
    pieces = layer_pieces(layer, *parts, layer.schedule_source())
    return formatted(pieces, spec.line_length)
