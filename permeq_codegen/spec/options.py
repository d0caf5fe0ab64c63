"""Checks on single option values, shared by the command line, API and settings."""

import keyword
import sys
import unicodedata
from collections.abc import Sequence
from numbers import Integral
from typing import TypeVar

from ..errors import PermeqError

DEFAULT_LINE_LENGTH = 88

Choice = TypeVar("Choice", bound=str)


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number and (high is None or number <= high):
            return number
    bounds = f"{low} or more" if high is None else f"from {low} to {high}"
    raise PermeqError(f"{name} must be a whole number, {bounds}; got {value!r}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise PermeqError(f"{name} must be true or false; got {value!r}")
    return value


def choice(name: str, value: object, allowed: Sequence[Choice]) -> Choice:
    """One of `allowed`, in any letter case and with _ or a space for -."""
    typed = "-".join(str(value).lower().replace("_", " ").split())
    for candidate in allowed:
        if typed == candidate:
            return candidate
    raise PermeqError(f"{name} must be one of {', '.join(allowed)}; got {value!r}")


def identifier(name: str, value: object) -> str:
    # Python reads identifiers in this normal form, so collisions are found in it.
    text = (
        unicodedata.normalize("NFKC", value.strip()) if isinstance(value, str) else ""
    )
    if not text.isidentifier() or keyword.iskeyword(text):
        raise PermeqError(f"{name} must be a Python identifier; got {value!r}")
    return text


def module_name(name: str, value: object) -> str | None:
    """An absolute or relative name, as it stands after `from`."""
    if value is None:
        return None
    text = unicodedata.normalize("NFKC", str(value).strip())
    parts = text.lstrip(".").split(".")
    is_name = all(part.isidentifier() and not keyword.iskeyword(part) for part in parts)
    if not isinstance(value, str) or not is_name or parts[-1] == "py":
        raise PermeqError(
            f"{name} must be a module's name, such as ._permeq or model._permeq, "
            f"not a file's; got {value!r}"
        )
    if text.partition(".")[0] in {"torch", *sys.stdlib_module_names}:
        raise PermeqError(f"{name} {text!r} would import Python's or PyTorch's module")
    return text


def checked_line_length(value: object) -> int:
    return whole_number("line-length", value, 40, 1000)


def line_length_arguments(line_length: int) -> list[str]:
    if line_length == DEFAULT_LINE_LENGTH:
        return []
    return ["--line-length", str(line_length)]
