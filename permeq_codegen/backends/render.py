"""Filling the templates' slots."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def _environment() -> Environment:
    # A wheel has templates/ inside the package; a checkout has it alongside.
    return Environment(
        loader=FileSystemLoader(
            [_PACKAGE / "templates", _PACKAGE.parent / "templates"]
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **slots: object) -> str:
    return _environment().get_template(template).render(**slots)
