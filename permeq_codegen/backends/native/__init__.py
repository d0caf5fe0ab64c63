"""Fused C++ kernels, in a PyTorch file (--native) or as a header (--backend cpp)."""

from .fast_path import Native, NativeProducts
from .header import header_source

__all__ = ["Native", "NativeProducts", "header_source"]
