"""--backend cpp: the forward kernels and the annotated ops, as one C++17 header."""

import hashlib
import re
from itertools import combinations
from typing import Literal, NamedTuple

from ...core import TensorSpec, Term
from ...core.listing import counted
from ...errors import PermeqError
from ...program.fusion import fuse
from ...program.lower import lower
from ...program.steps import SCHEDULE, Expand, Fold, Step, Widen, Width
from ...spec.layer import LayerSpec
from ..python.op_functions import annotation
from ..python.source import CLASS_SLOT, wrap
from ..render import TEMPLATES, render
from .code import channels, indented, product_widths
from .kernels import arguments, kernels_source
from .parameters import Parameters
from .runtime import runtime_source

_DIGEST_SLOT = "_Digest_"


class _Tensor(NamedTuple):
    name: str
    channels: str
    shape: list[str]


def header_source(spec: LayerSpec) -> str:
    selection, signature = spec.selection, spec.selection.signature
    program = lower(spec).rewritten(_for_one_sample)
    fused = fuse(program.part([*SCHEDULE, "finish"]))
    sizes = {s: "n" if signature.is_plain else f"n_{s}" for s in signature.sets}
    parameters = Parameters(program, sizes)
    inputs, growth, weights, biases = arguments(fused)

    def described(side: Literal["in", "out"], tensor: TensorSpec) -> _Tensor:
        name = "_".join(filter(None, ["x" if side == "in" else "y", tensor.name]))
        width = channels(Width(side, tensor.name))
        return _Tensor(name, width, [*map(sizes.__getitem__, tensor.sets), width])

    x = {
        step: described("in", t)
        for step, t in zip(program.inputs, signature.inputs, strict=True)
    }
    kernels, headers = kernels_source(fused, signature, backward=False)
    includes, runtime = runtime_source(*sorted(headers))
    text = render(
        "native/header.hpp.jinja",
        spec=spec,
        name=CLASS_SLOT,
        digest=_DIGEST_SLOT,
        summary=f"{signature}, with {counted(len(selection.terms), 'op')}",
        sizes=list(sizes.values()),
        inputs=list(x.values()),
        read=[x[step] for step in inputs],
        outputs=[described("out", y) for y in signature.outputs],
        parameters=parameters,
        product_widths=indented(product_widths(signature, program.inputs)),
        expands=bool(program.of_kind(Expand)),
        vectors=[*growth, *weights, *biases],
        ops=[_op_function(term, sizes, spec) for term in selection.terms],
        includes=includes,
        runtime=runtime,
        kernels=kernels,
    )
    code = re.sub(r'//.*|#include.*|".*"', "", text.replace(runtime, ""))
    if spec.class_name in re.findall(r"\w+", code) or _is_reserved(spec.class_name):
        raise PermeqError(
            f"class-name {spec.class_name!r} collides with a name that C++, its "
            "library or the generated header already uses; choose another"
        )
    digest = hashlib.sha256("".join(text.split()).encode()).hexdigest()[:8]
    return text.replace(_DIGEST_SLOT, digest).replace(CLASS_SLOT, spec.class_name)


def _is_reserved(name: str) -> bool:
    listed = (TEMPLATES / "native" / "reserved_names.txt").read_text("utf-8")
    names = "|".join(re.sub("#.*", "", listed).split())
    variants = "(f|l|f32x?|f64x?|f128|64|_r|_l|_t|_unlocked)*"
    return re.fullmatch(f"({names}){variants}", name) is not None


def _for_one_sample(step: Step, original: Step) -> Step:
    """With one n, the weights can hold its powers themselves."""
    return step.inputs[0] if isinstance(step, Widen | Fold) else step


def _op_function(term: Term, sizes: dict[str, str], spec: LayerSpec) -> str:
    """The op's update rule as it stands, with one loop for each variable."""
    width, distinct = spec.line_length, spec.selection.basis == "orbit"
    size = {variable: sizes[name] for variable, name in term.variable_sets.items()}

    def cell(tensor: str, variables: tuple[int, ...]) -> str:
        offset = ""
        for v in variables:
            offset = f"({offset} * {size[v]} + i{v})" if offset else f"i{v}"
        return f"{tensor}[{offset} * Channels + c]" if offset else f"{tensor}[c]"

    summary, *notes = annotation(term, distinct, width - 3)
    comment = [f"// {line}".rstrip() for line in [*wrap(summary, width - 3), *notes]]
    unused = "[[maybe_unused]] "
    given = [f"{unused * (n not in size.values())}Index {n}" for n in sizes.values()]
    op = term.op
    count = " * ".join([*(size[v] for v in op.output_variables), "Channels"])
    loops = [f"for (Index i{v} = 0; i{v} < {size[v]}; i{v}++)" for v in sorted(size)]
    if distinct and (groups := op.unequal(term.pair.sets)):
        pairs = (pair for group in groups for pair in combinations(group, 2))
        loops.append(f"if ({' && '.join(f'i{a} != i{b}' for a, b in pairs)})")
    loops.append("for (int c = 0; c < Channels; c++)")
    source = term.pair.source
    names = [f"x{at + 1}" for at, _ in enumerate(source.factors)] or ["x"]
    reads = map(cell, names, source.split(op.input_variables))
    loops.append(f"{cell('y', op.output_variables)} += {' * '.join(reads)};")
    parameters = ", ".join([*(f"const float* {x}" for x in names), *given, "float* y"])
    body = [line for at, loop in enumerate(loops, 1) for line in _code(loop, at, width)]
    return "\n".join(
        [
            *comment,
            "template <int Channels>",
            *_code(f"void {term.function_name}({parameters}) {{", 0, width),
            f"  std::fill_n(y, {count}, 0.0f);",
            *body,
            "}",
        ]
    )


def _code(line: str, depth: int, width: int) -> list[str]:
    return wrap(line, width, "  " * depth, "  " * (depth + 2))
