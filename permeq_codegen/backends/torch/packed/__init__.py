"""Packed and sparse layers: every tensor is [cells, channels]."""
