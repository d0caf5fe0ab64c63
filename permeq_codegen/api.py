"""Generating and loading layers, formulas and networks from Python."""

import difflib
import hashlib
import inspect
import linecache
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .errors import PermeqError, UnknownOptionError
from .outputs.formula import formula_file
from .outputs.layer import layer_file
from .outputs.network import network_spec
from .vendoring.header import stamped


def generate(k1: int | None = None, k2: int | None = None, **options: Any) -> str:
    """The text that `permeq-gen --k1 K1 --k2 K2` writes.

    The options are the command line's, with _ for -, such as exclude_ops, basis
    and line_length; signature stands in place of k1 and k2. A bad option raises
    PermeqError, which is a ValueError.
    """
    _check_names(options, layer_file)
    return stamped(layer_file(k1, k2, **options))


def load(k1: int | None = None, k2: int | None = None, **options: Any) -> ModuleType:
    """The module that `generate` describes, imported without a file."""
    _check_importable(options)
    return import_source(generate(k1, k2, **options))


def load_network(order: int, **options: Any) -> ModuleType:
    """The module that `permeq-gen network --order K` writes, without a file."""
    _check_names(options, network_spec)
    _check_importable(options)
    return import_source(stamped(network_spec(order, **options)))


def load_formula(*formulas: str, **options: Any) -> ModuleType:
    """The module that `permeq-gen formula` writes, without a file."""
    _check_names(options, formula_file)
    _check_importable(options)
    given = options.pop("formulas", ())
    return import_source(stamped(formula_file([formulas, given], **options)))


def import_source(source: str) -> ModuleType:
    """Run generated text as a module. The same text gives the same module."""
    name = f"permeq_generated_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        filename = module.__file__ = f"{name}.py"
        # Lets tracebacks and inspect.getsource show the code.
        linecache.cache[filename] = len(source), None, source.splitlines(True), filename
        # As an import does. Otherwise `inspect` searches every module, again and again.
        sys.modules[name] = module
        try:
            exec(compile(source, filename, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _check_importable(options: dict[str, Any]) -> None:
    if str(options.get("runtime")).strip().startswith("."):
        raise PermeqError(
            "a loaded module is in no package: leave runtime out, or give its full name"
        )


def _check_names(options: dict[str, Any], factory: Callable[..., object]) -> None:
    known = inspect.signature(factory).parameters
    for name in options:
        if name not in known:
            near = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean {near[0]!r}? The" if near else "the"
            raise UnknownOptionError(
                f"unknown option {name!r}; {hint} options are {', '.join(known)}"
            )
