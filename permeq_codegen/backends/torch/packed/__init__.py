"""Packed and sparse layers: every tensor is [cells, channels]."""

from .packing import define_packing
from .parts import PackedParts

__all__ = ["PackedParts", "define_packing"]
