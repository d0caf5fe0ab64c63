"""Running a file, and finding the layers and the network in it."""

import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from ..errors import PermeqError
from ..spec.layer import LayerSpec
from ..vendoring.header import Header, read_header
from .subject import Failure, GraphNetwork, Packed, SetNetwork, Subject


class Refusal(PermeqError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is not a layer file that verify can test: {reason}")


def read_source(path: Path) -> tuple[str, Header | None]:
    """The text of `path` and its header, unless it plainly holds something else."""
    source = path.read_text(encoding="utf-8-sig", errors="replace")
    if (header := read_header(source)) is None:
        if not ("op_names" in source and "bias_patterns" in source):
            raise Refusal(
                path, "it has no permeq-gen header, and no class with op_names"
            )
    elif header.syntax == "cpp":
        raise Refusal(path, "it is a C++ header, and verify runs Python files only")
    elif not header.command.startswith(("permeq-gen --", "permeq-gen network ")):
        raise Refusal(path, f"it was made by `{header.command}`")
    elif "--backend jax" in header.command and not importlib.util.find_spec("jax"):
        raise PermeqError(f"{path} needs JAX. Install it with: pip install jax")
    return source, header


def load(path: Path, source: str, promised: LayerSpec | None) -> list[Subject]:
    """The file's layer, or else its network followed by the layers in that."""
    # Compiled from the text, so that no cached bytecode is read or left behind.
    module = sys.modules["permeq_verified"] = ModuleType("permeq_verified")
    module.__file__ = str(path)
    folder = str(path.resolve().parent)
    sys.path.append(folder)  # an edited file may import its neighbours
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    finally:
        sys.path.remove(folder)
    if promised and promised.backend == "jax":
        from .jax_subject import Jax

        return [Jax.of(module, promised)]
    classes = dict.fromkeys(
        value
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    )
    layers = [
        (Subject if getattr(cls, "storage", "dense") == "dense" else Packed)(
            module, cls
        )
        for cls in classes
        if hasattr(cls, "op_names")
    ]
    if not layers:
        raise Failure("it defines no class with op_names")
    if hasattr(module, "OPS"):
        return layers[:1]
    for cls in classes:
        arguments = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
        if "hidden_channels" in arguments:
            kind = GraphNetwork if "edge_channels" in arguments else SetNetwork
            return [kind(module, cls), *layers]
    raise Failure("it defines neither OPS nor a network")
