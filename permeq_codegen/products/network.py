"""Pan and Kondor's set network, composed from the parts of three layers."""

from dataclasses import dataclass
from typing import ClassVar

from ..spec import options
from ..spec.layer import LayerSpec, layer_spec
from .product import Syntax

DEFAULT_CLASS_NAME = "SetNetwork"
MAX_ORDER = 4  # the largest k with a complete k->k layer under the limit on ops


@dataclass(frozen=True)
class NetworkSpec:
    order: int
    tuned: bool
    class_name: str
    line_length: int

    syntax: ClassVar[Syntax] = "python"

    def arguments(self) -> list[str]:
        words = ["network", "--order", str(self.order)]
        if self.tuned:
            words.append("--tuned")
        if self.class_name != DEFAULT_CLASS_NAME:
            words += ["--class-name", self.class_name]
        return words + options.line_length_arguments(self.line_length)

    def layer(
        self, k2: int, class_name: str, symmetric: str | None = None
    ) -> LayerSpec:
        return layer_spec(
            self.order,
            k2,
            symmetric=symmetric,
            tuned=self.tuned,
            class_name=class_name,
            line_length=self.line_length,
        )

    def body(self) -> str:
        return _network_source(self)


def network_spec(
    order: int,
    *,
    tuned: bool = False,
    class_name: str = DEFAULT_CLASS_NAME,
    line_length: int = options.DEFAULT_LINE_LENGTH,
) -> NetworkSpec:
    return NetworkSpec(
        options.whole_number("order", order, 1, MAX_ORDER),
        options.flag("tuned", tuned),
        options.identifier("class-name", class_name),
        options.checked_line_length(line_length),
    )


def _network_source(spec: NetworkSpec) -> str:
    from ..backends.choice import torch_parts
    from ..backends.python.expressions import Axes
    from ..backends.python.library import Library
    from ..backends.python.source import CLASS_SLOT, check_class_name, format_python
    from ..backends.render import render

    k, library = spec.order, Library()
    hidden = first = torch_parts(spec.layer(k, f"PermEq{k}to{k}"), library, "_hidden")
    pool = torch_parts(spec.layer(0, f"PermEq{k}to0"), library, "_pool")
    layers = [hidden, pool]
    if k > 1:
        symmetric = spec.layer(k, f"SymmetricPermEq{k}to{k}", "input")
        layers.insert(0, first := torch_parts(symmetric, library, "_first"))
    others = ([other for other in range(k) if other != axis] for axis in range(k))
    classes = render(
        "network/classes.py.jinja",
        class_name=CLASS_SLOT,
        use=library.use,
        k=k,
        first=first,
        hidden=hidden,
        pool=pool,
        layers=layers,
        outer_product=" * ".join(Axes(k).unsqueezed("items", axes) for axes in others),
    )
    body = [classes, *(layer.schedule_source() for layer in layers), library.helpers()]
    summary = render("network/head.py.jinja", class_name=CLASS_SLOT, k=k)
    source = "\n".join([summary, library.imports(), *body])
    check_class_name(spec.class_name, source)
    return format_python(source.replace(CLASS_SLOT, spec.class_name), spec.line_length)
