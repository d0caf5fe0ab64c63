"""For every PyTorch layer."""
