"""Filling the templates' slots."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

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


def render(template: str | list[str | Template], **slots: object) -> str:
    """Of several templates, the first that exists is filled."""
    return _environment().get_or_select_template(template).render(**slots)
