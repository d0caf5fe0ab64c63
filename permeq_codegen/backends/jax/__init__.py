"""A layer as the JAX functions `init` and `apply`."""

from .layer import jax_source

__all__ = ["jax_source"]
