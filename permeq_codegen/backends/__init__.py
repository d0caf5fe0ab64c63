"""A program as text, with one folder for each target."""
