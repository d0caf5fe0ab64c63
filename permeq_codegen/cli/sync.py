"""`permeq-gen sync`: every file listed under [tool.permeq] in pyproject.toml."""

import os
import sys
from pathlib import Path

import click

from ..errors import PermeqError
from ..vendoring.files import check_writable, write_if_changed
from ..vendoring.settings import Factory, find_settings, read_settings
from ..vendoring.sync import Comparison, State, compare
from . import layer, network, rlc, table

# A factory's parameters are the keys of its [[tool.permeq.<name>]] entries.
_FACTORIES: dict[str, Factory] = {
    "layer": layer.product,
    "network": network.product,
    "rlc": rlc.product,
    "table": table.product,
}

_EPILOG = """\b
In pyproject.toml, with the options' names as keys:
  [[tool.permeq.layer]]    # also .table, .network and .rlc
  k1 = 3
  k2 = 3
  output = "src/model/layer.py"
"""


@click.command("sync", epilog=_EPILOG)
@click.option(
    "--check",
    is_flag=True,
    help="Write nothing; exit 1 if a file is missing, stale or edited.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Rewrite every file, even a hand-edited or reformatted one.",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    help="The settings file. Default: the nearest pyproject.toml with [tool.permeq].",
)
def command(check: bool, force: bool, config: Path | None) -> None:
    """Regenerate the files listed in pyproject.toml.

    A file that was only reformatted is left as it is. Nothing is written unless
    every entry is valid and no hand edit would be lost.
    """
    if check and force:
        raise PermeqError("--check writes nothing, so it cannot go with --force")
    settings = (
        Path(os.path.expanduser(config)).absolute()
        if config
        else find_settings(Path.cwd())
    )
    comparisons = [compare(entry) for entry in read_settings(settings, _FACTORIES)]
    if check:
        _check(comparisons)
    else:
        _write(comparisons, force)


def _check(comparisons: list[Comparison]) -> None:
    failed = [file for file in comparisons if not file.state.passes_check]
    if not failed:
        click.echo(f"{_files(len(comparisons))} up to date")
        return
    for file in failed:
        click.echo("\n    ".join([str(file), *file.explanation()]))
    advice = "run `permeq-gen sync`"
    if any(file.state.needs_force for file in failed):
        advice = "`permeq-gen sync --force` regenerates all and discards hand edits"
    click.echo(f"{len(failed)} of {_files(len(comparisons))} out of date: {advice}")
    sys.exit(1)


def _write(comparisons: list[Comparison], force: bool) -> None:
    protected = [str(file) for file in comparisons if file.state.needs_force]
    if protected and not force:
        raise PermeqError(
            f"{'; '.join(protected)}. Nothing was written. Pass --force to overwrite, "
            "or remove a file's entry from the settings to keep it as it is."
        )
    pending = [
        file
        for file in comparisons
        if (file.found != file.wanted if force else file.state is not State.CURRENT)
    ]
    for file in pending:
        check_writable(file.path)
    for file in pending:
        write_if_changed(file.path, file.wanted)
        click.echo(f"wrote {file.path}")
    if unchanged := len(comparisons) - len(pending):
        click.echo(f"{_files(unchanged)} up to date")


def _files(count: int) -> str:
    return f"{count} file{'s' * (count != 1)}"
