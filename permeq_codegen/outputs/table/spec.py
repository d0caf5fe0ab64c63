"""The validated options of one table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from ...errors import PermeqError
from ...spec import options
from ...spec.selection import OpList, Selection, select
from .captions import caption_source, caption_text

Format = Literal["latex", "markdown", "text", "json"]
Column = Literal[
    "number",
    "weight",
    "name",
    "partition",
    "diagram",
    "pattern",
    "update",
    "sets",
    "description",
    "summation",
    "transfer",
    "broadcast",
]

DEFAULT_COLUMNS: tuple[Column, ...] = (
    "number",
    "partition",
    "pattern",
    "update",
    "description",
)

_SUFFIXES: dict[str, Format] = {
    ".tex": "latex",
    ".md": "markdown",
    ".markdown": "markdown",
    ".txt": "text",
    ".json": "json",
}


@dataclass(frozen=True)
class TableSpec:
    """None leaves a choice to the format, or to the size of the table."""

    selection: Selection
    syntax: Format = "latex"
    chosen_columns: tuple[Column, ...] | None = None
    diagrams: bool = False
    standalone: bool = False
    floating: bool | None = None
    caption: str | None = None
    label: str | None = None
    caption_latex: str | None = None
    compact: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        columns = list(self.chosen_columns or self._default_columns())
        if self.diagrams and "diagram" not in columns:
            leading = ("number", "weight", "name", "partition")
            rest = (i for i, column in enumerate(columns) if column not in leading)
            columns.insert(next(rest, len(columns)), "diagram")
        return tuple(columns)

    def _default_columns(self) -> Sequence[Column]:
        signature = self.selection.signature
        if self.compact:
            # A diagram says all that the name and the update do, in less width.
            if signature.is_named:
                return ("number", "weight", "diagram" if self.diagrams else "update")
            return ("number",) if self.diagrams else ("number", "name", "update")
        if signature.is_plain:
            return DEFAULT_COLUMNS
        sets: list[Column] = ["sets"] if len(signature.sets) > 1 else []
        return ("number", "weight", "name", "update", *sets, "description")

    def arguments(self) -> list[str]:
        words = ["table", *self.selection.arguments()]
        valued = {
            "--format": None if self.syntax == "latex" else self.syntax,
            "--columns": ",".join(self.chosen_columns or ()),
            "--caption": self.caption,
            "--caption-latex": self.caption_latex,
            "--label": self.label,
        }
        for option, value in valued.items():
            words += [option, value] if value else []
        flags = {
            "--diagrams": self.diagrams,
            "--compact": self.compact,
            "--standalone": self.standalone,
            "--float": self.floating is True,
            "--no-float": self.floating is False,
        }
        return words + [flag for flag, given in flags.items() if given]

    def body(self) -> str:
        from .latex import latex_table
        from .plain import json_table, markdown_table, text_table

        write = {
            "latex": latex_table,
            "markdown": markdown_table,
            "text": text_table,
            "json": json_table,
        }[self.syntax]
        return write(self)


def table_spec(
    k1: int | None = None,
    k2: int | None = None,
    *,
    signature: str | None = None,
    ops: OpList | None = None,
    exclude_ops: OpList | None = None,
    max_transfer: int | None = None,
    basis: str = "diagram",
    symmetric: str | None = None,
    format: str | None = None,
    columns: str | Sequence[str] | None = None,
    diagrams: bool = False,
    compact: bool = False,
    standalone: bool = False,
    float: bool | None = None,
    caption: str | None = None,
    caption_latex: str | None = None,
    label: str | None = None,
    output: Path | None = None,
) -> TableSpec:
    """Validate a table's options. `output` only suggests the format."""
    selection = select(
        k1,
        k2,
        signature=signature,
        ops=ops,
        exclude_ops=exclude_ops,
        max_transfer=max_transfer,
        basis=basis,
        symmetric=symmetric,
    )
    spec = TableSpec(
        selection,
        syntax=_format(format, output),
        chosen_columns=None if columns is None else _columns(columns),
        diagrams=options.flag("diagrams", diagrams),
        standalone=options.flag("standalone", standalone),
        floating=None if float is None else options.flag("float", float),
        caption=None if caption is None else caption_text("caption", caption),
        caption_latex=None if caption_latex is None else caption_source(caption_latex),
        compact=options.flag("compact", compact),
        label=None if label is None else _label(label),
    )
    _check_format_supports(spec)
    selection.check_limits()
    return spec


def _format(given: str | None, output: Path | None) -> Format:
    if given is not None:
        short = _SUFFIXES.get(f".{str(given).strip().lower()}")
        return short or options.choice("format", given, get_args(Format))
    suffix = output.suffix.lower() if output else ""
    if suffix and suffix not in _SUFFIXES:
        raise PermeqError(
            f"cannot tell the format of {output} from its suffix: use .tex, .md, "
            f".txt or .json, or set format to one of {', '.join(get_args(Format))}"
        )
    return _SUFFIXES.get(suffix, "latex")


def _columns(given: object) -> tuple[Column, ...]:
    items = given if isinstance(given, list | tuple) else [given]
    words = re.findall(r"[^\s,;]+", " ".join(map(str, items)).replace("#", "number"))
    allowed: tuple[Column, ...] = get_args(Column)
    chosen = [options.choice("each column", word, allowed) for word in words]
    if not chosen:
        raise PermeqError(f"columns names no column; choose from {', '.join(allowed)}")
    return tuple(dict.fromkeys(chosen))


def _label(given: object) -> str:
    text = given.strip() if isinstance(given, str) else ""
    if not re.fullmatch(r"[\w:./+>-]+", text, re.ASCII):
        raise PermeqError(
            "label must be made of letters, digits and : . / + - > _, "
            f"as in 'tab:ops'; got {given!r}"
        )
    return text


def _check_format_supports(spec: TableSpec) -> None:
    latex_only = {
        "diagrams": "diagram" in spec.columns,
        "standalone": spec.standalone,
        "float": spec.floating,
        "label": spec.label,
        "compact": spec.compact,
        "caption-latex": spec.caption_latex,
    }
    for name, given in latex_only.items():
        if given and spec.syntax != "latex":
            raise PermeqError(f"{name} needs the latex format, not {spec.syntax}")
    if spec.caption and spec.caption_latex:
        raise PermeqError("give caption or caption-latex, not both")
    if spec.syntax == "latex":
        from .escape import escape

        escape(spec.caption or "", "; if your paper sets it up, use caption-latex")
        escape(str(spec.selection.signature), "; change that name, or the format")
    if spec.syntax == "markdown" and "-->" in (spec.caption or ""):
        raise PermeqError(
            "a Markdown caption cannot contain '-->', which would end the comment "
            "that records the command; write '->' or '→'"
        )
