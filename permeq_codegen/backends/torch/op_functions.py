"""One annotated function for each op: Algorithm 1, a step at a time."""

from collections.abc import Iterator, Sequence

from ...core import Op, Role, describe, letters
from ...core.ops import variable_list
from ...spec.layer import LayerSpec
from ..python.source import wrap
from ..render import render
from .expressions import Axes, commented


def op_function(op: Op, spec: LayerSpec) -> str:
    """The public function of an op, in the layer's basis."""
    distinct = spec.selection.basis == "orbit"
    notes = {
        "Partition": op.partition_text,
        "Pattern": op.pattern_text,
        "Update": op.update_text(distinct),
    }
    for role in Role:
        notes[role.capitalize()] = variable_list(op.variables(role)) or "none"
    width = spec.line_length - 4
    summary = f"{op.name}: {describe(op, distinct)}"
    docstring = [*wrap(f'"""{summary}.', width), ""]
    for label, note in notes.items():
        docstring += wrap(note, width, f"{label:<12}", " " * 12)
    size = "" if op.k1 else ", _size(n, mask)" if op.k2 else ", n"
    body = (
        [f'return _distinct("{op}", x, reduce{size})'] if distinct else _body(op, spec)
    )
    return _function(op.function_name, op, [*docstring, '"""', *body])


def diagram_function(op: Op, spec: LayerSpec) -> str:
    """The private function from which an orbit layer's ops are put together."""
    return _function(diagram_function_name(op), op, _body(op, spec))


def diagram_function_name(op: Op) -> str:
    return f"_free_{op.function_name}"


def size_parameter(k1: int) -> str:
    """With k1 = 0 the size cannot be read from x."""
    return "" if k1 else ", *, n: int | None = None, mask: Tensor | None = None"


def _function(name: str, op: Op, lines: Sequence[str]) -> str:
    return render(
        "layer/op.py.jinja",
        name=name,
        size_parameter=size_parameter(op.k1),
        body="\n".join(lines),
    )


def _body(op: Op, spec: LayerSpec) -> list[str]:
    steps = list(_steps(op, spec.layout == "channels-last"))
    lines = []
    tensor = "x"
    for number, (name, expression, variables) in enumerate(steps, start=1):
        start = "return" if number == len(steps) else f"{name} ="
        code = f"{start} {expression.format(tensor)}"
        lines += commented(code, f"[{variable_list(variables)}]", spec.line_length)
        tensor = name
    return lines or ["return x"]


def _steps(op: Op, channels_last: bool) -> Iterator[tuple[str, str, list[int]]]:
    """Each step's name, its expression in the last result, and its variables."""

    def axes(variables: Sequence[int]) -> Axes:
        return Axes(len(variables), channels_last)

    read = list(dict.fromkeys(op.input_variables))
    if len(read) < op.k1:
        channel = "z" if channels_last else ""
        sides = (letters(op.inputs), letters(range(len(read))))
        equation = "->".join(f"...{side}{channel}" for side in sides)
        yield "diagonal", f'torch.einsum("{equation}", {{}})', read

    kept = [variable for variable in read if variable in op.transfer]
    if op.summation:
        dims = axes(read).dims(sorted(map(read.index, op.summation)))
        yield "summed", f"_aggregate({{}}, [{dims}], reduce)", kept

    written = list(dict.fromkeys(op.output_variables))
    if kept != list(op.transfer):
        yield "permuted", axes(kept).permuted("{}", op.pairing), list(op.transfer)

    if op.broadcast:
        dims = axes(written).dims(map(written.index, op.broadcast))
        n = f"x.shape[{-1 - channels_last}]" if op.k1 else "_size(n, mask)"
        yield "repeated", f"_repeat({{}}, [{dims}], {n})", written

    for position, variable in enumerate(op.output_variables):
        first = op.output_variables.index(variable)
        if first < position:
            written = [*written[:position], variable, *written[position:]]
            dims = axes(written).dims((first, position))
            yield "placed", f"_to_diagonal({{}}, {dims})", written
