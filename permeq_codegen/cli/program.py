"""The `permeq-gen` program: the main command, with the others as subcommands."""

from typing import Any

import click

from ..errors import PermeqError
from ..version import __version__
from . import explain, layer, network, rlc, sync, table, verify

_EXAMPLES = """\b
Examples:
  permeq-gen --k1 3 --k2 3 -o layer.py
  permeq-gen --k1 2 --k2 2 --symmetric input --tuned -o layer.py
  permeq-gen --k1 2 --k2 2 --ops 'ab->ab,ab->ba,ab->cd'
  permeq-gen table --k1 2 --k2 2 --diagrams -o table.tex
  permeq-gen explain 'aab->bc'
  permeq-gen sync --check

Exit status: 0 for success, 1 where a check found a difference, 2 for bad
usage or input.
"""


class _BadInput(click.ClickException):
    exit_code = 2


class _Program(click.Group):
    """Runs `layer` when the arguments start with an option of that command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = ("--version", *ctx.help_option_names)
        if args and args[0].startswith("-") and args[0] not in own:
            args = ["layer", *args]
        return super().parse_args(ctx, args)

    def format_options(
        self, ctx: click.Context, formatter: click.HelpFormatter
    ) -> None:
        parameters = [*layer.command.params, *self.get_params(ctx)]
        records = (parameter.get_help_record(ctx) for parameter in parameters)
        with formatter.section("Options"):
            formatter.write_dl([record for record in records if record], col_max=22)
        self.format_commands(ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PermeqError as error:
            raise _BadInput(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly when the reader has gone
        except OSError as error:
            raise _BadInput(str(error)) from None


@click.group(
    cls=_Program,
    commands=[
        module.command for module in (explain, layer, network, rlc, sync, table, verify)
    ],
    epilog=_EXAMPLES,
    subcommand_metavar="| COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="permeq-gen %(version)s")
def main() -> None:
    """Compile a permutation-equivariant layer from order K1 to order K2.

    The result is a standalone PyTorch file with one op for each set partition
    of K1 + K2 axes, and a fast path that computes them all together.
    """
