"""For every JAX layer."""
