"""Filling the templates' slots."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

# A wheel has templates/ inside the package; a checkout has it alongside.
_PACKAGE = Path(__file__).resolve().parents[1]
TEMPLATES = next(
    filter(Path.is_dir, (p / "templates" for p in (_PACKAGE, _PACKAGE.parent)))
)


@cache
def _environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str | Sequence[str], **slots: object) -> str:
    """Of several templates, the first that exists is filled."""
    names = [template] if isinstance(template, str) else list(template)
    return _environment().select_template(names).render(**slots)
