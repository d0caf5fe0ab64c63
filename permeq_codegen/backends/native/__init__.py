"""Fused C++ kernels, in a PyTorch file (--native) or as a header (--backend cpp)."""

from .header import header_source
from .fast_path import Native

__all__ = ["Native", "header_source"]
