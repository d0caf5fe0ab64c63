"""Contractions: what is left of a product after each factor's diagonals and sums."""
