"""Generating and loading layers from Python."""

import hashlib
import linecache
import sys
from types import ModuleType
from typing import Any

from .products.layer import layer_file
from .vendoring.header import stamped


def generate(k1: int, k2: int, **options: Any) -> str:
    """The text that `permeq-gen --k1 K1 --k2 K2` writes.

    The options are the command line's, with _ for -: ops, exclude_ops,
    max_transfer, basis, symmetric, layout, tuned, class_name and line_length.
    A bad value raises PermeqError, which is a ValueError.
    """
    return stamped(layer_file(k1, k2, **options))


def load(k1: int, k2: int, **options: Any) -> ModuleType:
    """The module that `generate` describes, imported without a file."""
    return import_source(generate(k1, k2, **options))


def import_source(source: str) -> ModuleType:
    """Run generated text as a module. The same text gives the same module."""
    name = f"permeq_generated_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        filename = module.__file__ = f"{name}.py"
        # Lets tracebacks and inspect.getsource show the code.
        linecache.cache[filename] = len(source), None, source.splitlines(True), filename
        exec(compile(source, filename, "exec"), module.__dict__)
        sys.modules[name] = module
    return sys.modules[name]
