"""The validated options of one layer file."""

from dataclasses import dataclass
from typing import Literal, get_args

from . import options
from .selection import OpList, Selection, select

Layout = Literal["channels-last", "channels-first"]


@dataclass(frozen=True)
class LayerSpec:
    selection: Selection
    layout: Layout = "channels-last"
    tuned: bool = False
    custom_class_name: str | None = None
    line_length: int = options.DEFAULT_LINE_LENGTH

    @property
    def default_class_name(self) -> str:
        return f"PermEq{self.selection.k1}to{self.selection.k2}"

    @property
    def class_name(self) -> str:
        return self.custom_class_name or self.default_class_name

    def arguments(self) -> list[str]:
        words = self.selection.arguments()
        if self.layout != "channels-last":
            words += ["--layout", self.layout]
        if self.tuned:
            words.append("--tuned")
        if self.class_name != self.default_class_name:
            words += ["--class-name", self.class_name]
        return words + options.line_length_arguments(self.line_length)


def layer_spec(
    k1: int,
    k2: int,
    *,
    ops: OpList | None = None,
    exclude_ops: OpList | None = None,
    max_transfer: int | None = None,
    basis: str = "diagram",
    symmetric: str | None = None,
    layout: str = "channels-last",
    tuned: bool = False,
    class_name: str | None = None,
    line_length: int = options.DEFAULT_LINE_LENGTH,
) -> LayerSpec:
    """Validate a layer's options, the limits on its size included."""
    selection = select(
        k1,
        k2,
        ops=ops,
        exclude_ops=exclude_ops,
        max_transfer=max_transfer,
        basis=basis,
        symmetric=symmetric,
    )
    if class_name is not None:
        class_name = options.identifier("class-name", class_name)
    spec = LayerSpec(
        selection,
        layout=options.choice("layout", layout, get_args(Layout)),
        tuned=options.flag("tuned", tuned),
        custom_class_name=class_name,
        line_length=options.checked_line_length(line_length),
    )
    selection.check_limits()
    return spec
