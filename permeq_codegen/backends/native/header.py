"""--backend cpp: the forward kernels and the annotated ops, as one C++17 header."""

import hashlib
import re
from dataclasses import replace
from itertools import permutations

from ...core import Term
from ...core.listing import counted
from ...errors import PermeqError
from ...program.flattening import Flattened, flatten
from ...program.flows import Cell, Flow, Role
from ...program.lower import lower
from ...spec.layer import LayerSpec
from ..python.op_functions import annotation
from ..python.source import CLASS_SLOT, wrap
from ..render import TEMPLATES, render
from .kernels import kernels_source
from .runtime import runtime_source

_DIGEST_SLOT = "_Digest_"


def header_source(spec: LayerSpec) -> str:
    selection, signature = spec.selection, spec.selection.signature
    schedule = flatten(lower(spec).schedule)
    images = _images(schedule) if selection.symmetric_output else []
    if images[1:]:
        schedule = _symmetrised(schedule, images)
    includes, runtime = runtime_source("block.hpp")
    sizes = {s: "n" if signature.is_plain else f"n_{s}" for s in signature.sets}
    text = render(
        "native/header.hpp.jinja",
        spec=spec,
        name=CLASS_SLOT,
        digest=_DIGEST_SLOT,
        summary=f"{signature}, with {counted(len(selection.terms), 'op')}",
        sizes=sizes,
        x=[sizes[name] for name in signature.inputs[0].sets],
        y=[sizes[name] for name in signature.outputs[0].sets],
        images=max(len(images), 1),
        ops=[_op_function(term, sizes, spec.line_length) for term in selection.terms],
        includes=includes,
        runtime=runtime,
        kernels=kernels_source(schedule, signature.sets, backward=False),
    )
    code = re.sub(r'//.*|#include.*|".*"', "", text)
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


def _images(schedule: Flattened) -> list[tuple[int, ...]]:
    sets = schedule.outputs[0].sets
    orders = permutations(range(len(sets)))
    return [order for order in orders if tuple(sets[i] for i in order) == sets]


def _symmetrised(schedule: Flattened, images: list[tuple[int, ...]]) -> Flattened:
    """y as the sum of its mirror images. The constructor divides the parameters."""
    (y,) = schedule.outputs
    own = replace(y, name="y_one_sided", role=Role.LOCAL)
    flows = [
        (
            replace(flow, target=replace(flow.target, array=own))
            if flow.target.array == y
            else flow
        )
        for flow in schedule.flows
    ]
    flows += [Flow(y.whole, (Cell(own, order),)) for order in images]
    return replace(schedule, flows=tuple(flows))


def _op_function(term: Term, sizes: dict[str, str], width: int) -> str:
    """The op's update rule as it stands, with one loop for each variable."""
    size = {variable: sizes[name] for variable, name in term.variable_sets.items()}

    def cell(tensor: str, variables: tuple[int, ...]) -> str:
        offset = ""
        for v in variables:
            offset = f"({offset} * {size[v]} + i{v})" if offset else f"i{v}"
        return f"{tensor}[{offset} * Channels + c]" if offset else f"{tensor}[c]"

    summary, *notes = annotation(term, False, width - 3)
    comment = [f"// {line}".rstrip() for line in [*wrap(summary, width - 3), *notes]]
    unused = "[[maybe_unused]] "
    given = [f"{unused * (n not in size.values())}Index {n}" for n in sizes.values()]
    op = term.op
    count = " * ".join([*(size[v] for v in op.output_variables), "Channels"])
    loops = [f"for (Index i{v} = 0; i{v} < {size[v]}; i{v}++)" for v in sorted(size)]
    loops.append("for (int c = 0; c < Channels; c++)")
    loops.append(
        f"{cell('y', op.output_variables)} += {cell('x', op.input_variables)};"
    )
    parameters = ", ".join(["const float* x", *given, "float* y"])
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
