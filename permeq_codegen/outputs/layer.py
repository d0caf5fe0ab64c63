"""A layer file, from the back end that its options name."""

import functools
from dataclasses import dataclass
from typing import Any

from ..spec.layer import LayerSpec, layer_spec
from .output import Syntax


@dataclass(frozen=True)
class LayerFile:
    spec: LayerSpec

    @property
    def syntax(self) -> Syntax:
        return "cpp" if self.spec.backend == "cpp" else "python"

    def arguments(self) -> list[str]:
        return self.spec.arguments()

    def body(self) -> str:
        from ..backends.choice import source

        return source(self.spec)


# The settings read their keys from the wrapped function's parameters.
@functools.wraps(layer_spec, assigned=())
def layer_file(*orders: Any, **options: Any) -> LayerFile:
    return LayerFile(layer_spec(*orders, **options))
