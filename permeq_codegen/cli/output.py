"""Where a command's text goes: a file, or standard output."""

import os
import sys
from pathlib import Path

import click

from ..outputs.product import Product
from ..vendoring.files import check_replaceable, write_if_changed
from ..vendoring.header import stamped
from .options import together


def _file_path(_: click.Context, __: click.Parameter, text: str | None) -> Path | None:
    if text is None:
        return None
    if text.endswith(("/", os.sep)):  # which Path would drop
        raise click.BadParameter(f"{text} is a folder; add a file name")
    return Path(os.path.expanduser(text))


output_options = together(
    click.option(
        "-o",
        "--output",
        type=click.Path(readable=False),
        callback=_file_path,
        help="Write this file instead of standard output.",
    ),
    click.option(
        "--force",
        is_flag=True,
        help="Overwrite a hand-edited file, or one that is not ours.",
    ),
)


def deliver(product: Product, output: Path | None, force: bool) -> None:
    """Write `product` to `output`, or to standard output."""
    if output is None or output == Path("-"):
        print_text(stamped(product))
        return
    check_replaceable(output, force)
    changed = write_if_changed(output, stamped(product))
    click.echo(f"wrote {output}" if changed else f"{output} is up to date", err=True)


def print_text(text: str) -> None:
    """Print UTF-8 with \\n line ends, whatever the platform and locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
