"""Fused C++ kernels, in a PyTorch file (--native) or as a header (--backend cpp)."""
