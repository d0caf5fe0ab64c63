"""A progress bar for long generations, on a terminal's standard error only."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

import click

Item = TypeVar("Item")

_LONG = 500


def track(items: Sequence[Item], label: str) -> Iterator[Item]:
    if len(items) < _LONG or not sys.stderr.isatty():
        yield from items
        return
    with click.progressbar(items, label=label, file=sys.stderr) as bar:
        yield from bar
