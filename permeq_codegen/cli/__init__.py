"""The `permeq-gen` program, with one module for each subcommand.

They import sympy, jinja2, black and torch only when run, so that --help is instant.
"""

from .program import main

__all__ = ["main"]
