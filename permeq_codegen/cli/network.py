"""`permeq-gen network --order 2 -o net.py`."""

from pathlib import Path
from typing import Any

import click

from ..products.network import DEFAULT_CLASS_NAME, MAX_ORDER, network_spec
from .options import line_length_option, tuned_option
from .output import deliver, output_options

product = network_spec


@click.command("network")
@click.option(
    "--order",
    type=int,
    required=True,
    help=f"Order of the hidden tensors, 1 (Deep Sets) to {MAX_ORDER}.",
)
@tuned_option
@click.option("--class-name", default=DEFAULT_CLASS_NAME, show_default=True)
@line_length_option
@output_options
def command(output: Path | None, force: bool, **options: Any) -> None:
    """Write Pan and Kondor's whole set network as one PyTorch file."""
    deliver(network_spec(**options), output, force)
