"""One annotated function for each op: Algorithm 1, a step at a time."""

from collections.abc import Sequence

from ...core import Op, Role, Term, describe
from ...core.ops import variable_list
from ...program.definition import op_program
from ...spec.layer import LayerSpec
from ..python.expressions import commented
from ..python.source import wrap
from ..render import render
from .dense import OneOp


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
    (pair,) = spec.selection.pairs
    program, axes = op_program(Term(pair, op))
    channels_last = spec.layout == "channels-last"
    size = f"x.shape[{-1 - channels_last}]" if op.k1 else "_size(n, mask)"
    printer = OneOp(spec.line_length, channels_last, size)
    lines = []
    for step, variables in zip(program.statements, axes, strict=True):
        start = "return" if step in program.results else f"{step.name} ="
        code = f"{start} {printer.expression(step)}"
        lines += commented(code, f"[{variable_list(variables)}]", spec.line_length)
    return lines or ["return x"]
