"""A layer as the JAX functions `init` and `apply`."""
