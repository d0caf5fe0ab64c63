"""The private classes that pickles of earlier releases name."""

from __future__ import annotations

from torch import nn


class _Record:
    """Takes the attributes of an object whose class is gone."""

    def __new__(cls, *fields: object) -> _Record:
        return super().__new__(cls)


# Each old name, and the class that takes its place.
_RELEASED_NAMES: dict[str, type] = {
    "_Bags": _Record,
    "_Entities": _Record,
    "_Fan": _Record,
    "_Singles": _Record,
    "_Norm": nn.BatchNorm1d,
}


def __getattr__(name: str) -> type:
    """Lets pickle find the private classes of earlier releases."""
    if name not in _RELEASED_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _RELEASED_NAMES[name]
