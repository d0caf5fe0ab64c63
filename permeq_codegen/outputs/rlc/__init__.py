"""Randomized linear classifiers: their options (spec) and their text (source)."""
