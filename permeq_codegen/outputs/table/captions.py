"""Checks on a caption, given as text or as LaTeX."""

import re
from itertools import accumulate

from ...errors import PermeqError

# What TOML and Python make of "\theta", "\beta" or "\nu". Other line ends are spaces.
_EATEN_BACKSLASH = re.compile(
    r"(?!\r?\n)[\x00-\x1f\x7f-\x9f][a-zA-Z]*"
    r"|\n(u|eq?|eg|ot|otin|abla|atural|ewline|oindent|orm|ormalsize)(?![a-zA-Z]|\.g)"
)
_ESCAPES = str.maketrans(
    {c: "\\" + e for c, e in zip("\a\b\t\n\v\f\r\x1b", "abtnvfre", strict=True)}
)


def caption_text(name: str, given: object) -> str:
    """`given` on one line."""
    if isinstance(given, str) and (found := _EATEN_BACKSLASH.search(given)):
        typed = found[0].translate(_ESCAPES)
        example = typed if typed.startswith("\\") else r"\theta"
        raise PermeqError(
            f"{name} has the control character U+{ord(found[0][0]):04X}, as when "
            f'"{example}" stands in double quotes in TOML. Remove it, or use single '
            f"quotes, which keep a backslash: caption-latex = '${example}$'"
        )
    text = " ".join(given.split()) if isinstance(given, str) else ""
    if not text or not text.isprintable():
        raise PermeqError(f"{name} must be printable text; got {given!r}")
    return text


def caption_source(given: object) -> str:
    """LaTeX on one line, without the slips that would derail the rest of the file."""
    source = caption_text("caption-latex", given)
    bare = re.sub(r"\\.", "", source)
    depths = [0, *accumulate((c == "{") - (c == "}") for c in bare)]
    slips = {
        r"a %, which would start a comment; write \%": "%" in bare,
        r"a brace without its partner; write \{ or \} to print one": (
            min(depths) < 0 or depths[-1] > 0
        ),
        r"a $ without its partner; write \$ to print one": bare.count("$") % 2,
        "a backslash at its end": bare.endswith("\\"),
    }
    for slip, found in slips.items():
        if found:
            raise PermeqError(f"caption-latex has {slip}")
    return source
