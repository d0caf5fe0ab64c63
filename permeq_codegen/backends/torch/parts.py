"""A layer's class and fast path, as parts that any generated file can hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from ...core import Labels, blocks, letters
from ...program.initialisation import MINOR_SHARE, Initialisation, initialisation
from ...program.lower import lower
from ...program.schedule import Schedule, plan
from ...spec.layer import LayerSpec
from ..render import render
from .fast_path import FastPath
from .tuned_path import TunedPath, irreps_literal

_CALL = re.compile(r"(?<![\w.])(_\w+)\(")

# In the order of the file. A helper may use later ones.
_HELPERS = (
    "_bags",
    "_BasisChange",
    "_distinct",
    "_merges",
    "_summed",
    "_symmetrise",
    "_fill_padding",
    "_along",
    "_aggregate",
    "_size",
    "_repeat",
    "_diagonal",
    "_to_diagonal",
)


@dataclass(frozen=True)
class LayerParts:
    """The slots of the class templates. `prefix` starts its functions' names."""

    spec: LayerSpec
    prefix: str = ""

    minor_share = MINOR_SHARE

    @property
    def k1(self) -> int:
        return self.spec.selection.k1

    @property
    def k2(self) -> int:
        return self.spec.selection.k2

    @property
    def orbit(self) -> bool:
        return self.spec.selection.basis == "orbit"

    @property
    def channels_first(self) -> bool:
        return self.spec.layout == "channels-first"

    @property
    def op_names(self) -> tuple[str, ...]:
        return tuple(op.name for op in self.spec.selection.ops)

    @property
    def most_sums(self) -> int:
        return max(len(op.summation) for op in self.spec.selection.ops)

    @property
    def bias_patterns(self) -> tuple[str, ...]:
        return tuple(map(letters, self.spec.selection.biases))

    @cached_property
    def schedule(self) -> Schedule:
        return plan(self.spec.selection)

    @cached_property
    def fast_path(self) -> FastPath:
        return FastPath(lower(self.spec).schedule, self.spec.line_length, self.prefix)

    @cached_property
    def tuned_path(self) -> TunedPath:
        return TunedPath(self.schedule, self.spec.line_length, self.prefix)

    @cached_property
    def initialisation(self) -> Initialisation:
        return initialisation(self.spec.selection)

    def shape(
        self, order: int, channels: str, n: str = "n", batch: str = "*batch"
    ) -> str:
        """A shape in this layout, such as "*batch, n, n, in_channels"."""
        axes = (
            [channels] + [n] * order
            if self.channels_first
            else [n] * order + [channels]
        )
        return ", ".join([batch, *axes] if batch else axes)

    @property
    def free_bias_names(self) -> list[str]:
        return [f"->{letters(labels)}" for labels in self.schedule.biases]

    @property
    def bias_terms(self) -> list[str]:
        """Each bias on its cells, as the definition adds it to y."""
        return [
            _bias_term(f"bias[{number}]", labels, self.orbit)
            for number, labels in enumerate(self.spec.selection.biases)
        ]

    def schedule_source(self) -> str:
        plain = self.fast_path.source()
        return f"{plain}\n\n{self.tuned_path.source()}" if self.spec.tuned else plain


def _bias_term(bias: str, labels: Labels, distinct: bool) -> str:
    """`bias` times a test on the indices i1, i2, ... of the output."""
    members = blocks(labels)
    tests = [f"(i{first} == i{other})" for first, *rest in members for other in rest]
    if distinct:
        tests += [f"(i{a[0]} != i{b[0]})" for a, b in combinations(members, 2)]
    if len(tests) > 1:
        return f"{bias} * ({' & '.join(tests)})"
    return " * ".join([bias, *tests])


def helpers_source(users: str, layers: Sequence[LayerParts]) -> str:
    """The helpers that the code in `users` calls, and no others."""
    layer = layers[0]  # the layers of one file agree on all that helpers depend on
    sources = _tuned_helpers(layers) if layer.spec.tuned else []
    called = set(_CALL.findall("".join([users, *sources])))
    for name in _HELPERS:
        if name in called:
            template = f"layer/helpers/{name[1:].lower()}.py.jinja"
            sources.append(render(template, layer=layer))
            called.update(_CALL.findall(sources[-1]))
    return "\n\n".join(sources)


def _tuned_helpers(layers: Sequence[LayerParts]) -> list[str]:
    fused = [block for layer in layers for block in layer.tuned_path.blocks]
    kappas = {block.kappa for block in fused if block.is_convolution}
    unpaired = not all(block.permutes for block in fused)
    sources = [
        render("layer/tuned/function.py.jinja"),
        render("layer/tuned/mix.py.jinja", unpaired=unpaired),
    ]
    if any(block.permutes for block in fused):
        sources.append(render("layer/tuned/paired.py.jinja", fourier=bool(kappas)))
    if kappas:
        irreps = irreps_literal(kappas)
        sources.append(render("layer/tuned/fourier.py.jinja", irreps=irreps))
    if any(layer.tuned_path.has_sparse_passes for layer in layers):
        for name in "sparse", "sparse_plan", "csr":
            sources.append(render(f"layer/tuned/{name}.py.jinja", fourier=bool(kappas)))
    return sources
