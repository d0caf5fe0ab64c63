"""`permeq-gen rlc --data set -o rlc.py`: a randomized linear classifier."""

from pathlib import Path
from typing import Any

import click

from ..outputs.rlc.spec import KINDS, MAX_ORDER, rlc_spec
from .options import line_length_option
from .output import deliver, output_options


@click.command("rlc")
@click.option(
    "--data",
    required=True,
    metavar="|".join(KINDS),
    help="What is classified, and so which symmetry the classifier has.",
)
@click.option(
    "--order",
    type=int,
    metavar="K",
    help=f"A hypergraph's order, 1 to {MAX_ORDER}. "
    f"Default: {KINDS['hypergraph'].order}.",
)
@click.option(
    "--class-name",
    metavar="NAME",
    help=f"Default, by data: {', '.join(kind.class_name for kind in KINDS.values())}.",
)
@line_length_option
@output_options
def command(output: Path | None, force: bool, **options: Any) -> None:
    """Write a randomized linear classifier as a standalone PyTorch file.

    It is invariant in distribution, and predicts by the majority of linear
    classifiers that are drawn without seeing the input.
    """
    deliver(rlc_spec(**options), output, force)
