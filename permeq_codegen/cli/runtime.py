"""`permeq-gen runtime -o _permeq.py`."""

from pathlib import Path

import click

from ..outputs.runtime import runtime_spec
from .options import line_length_option
from .output import deliver, output_options


@click.command("runtime")
@line_length_option
@output_options
def command(output: Path | None, force: bool, line_length: int) -> None:
    """Write the module that files made with --runtime import.

    It serves every PyTorch layer and network of this version.
    """
    deliver(runtime_spec(line_length=line_length), output, force)
