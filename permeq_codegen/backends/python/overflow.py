"""Shortening the lines that formatters leave too long: messages and end comments."""

import re

_LITERAL = re.compile(r'(?P<indent> +)(?P<prefix>f?)"(?P<text>[^"\\]+)"(?P<comma>,?)')
_ASSIGNED = re.compile(r'(?P<indent> +)(?P<start>\w+ \+?= )(?P<literal>f?"[^"\\]+")')
_CUT_LITERAL = re.compile(r'^( +)f?"[^"\\\n]+"(?:\n\1f?"[^"\\\n]+")+', re.MULTILINE)
_END_COMMENT = re.compile(r'(?P<indent> *)(?P<code>[^#"\s][^#"]*?)  # (?P<comment>.*)')
_PRAGMAS = ("noqa", "type:")
_WORD = re.compile(r"(?:\{[^{}]*\}|[^ ])+ *| +")


def lift_comments(source: str, width: int) -> str:
    """Put a comment above its statement where both do not fit on the line."""
    lines = []
    in_docstring = False
    for line in source.splitlines():
        in_docstring ^= line.count('"""') == 1
        match = len(line) > width and not in_docstring and _END_COMMENT.fullmatch(line)
        if match and not match["comment"].startswith(_PRAGMAS):
            indent, code, comment = match.groups()
            lines += [f"{indent}# {comment}", indent + code]
        else:
            lines.append(line)
    return "\n".join(lines) + "\n"


def join_literals(source: str) -> str:
    """Undo the cuts made for another width: ruff joins pieces that fit, black not."""

    def joined(match: re.Match[str]) -> str:
        pieces = re.findall(r'(f?)"(.*)"', match[0])
        if any(not prefix and re.search("[{}]", text) for prefix, text in pieces):
            return match[0]
        prefixes, texts = zip(*pieces, strict=True)
        return f'{match[1]}{max(prefixes)}"{"".join(texts)}"'

    return _CUT_LITERAL.sub(joined, source)


def split_literals(source: str, width: int) -> str:
    """Cut each string that overflows its own line or an assignment, in black's output.

    black and ruff agree on the result, as neither joins pieces that would not fit.
    """
    lines = []
    for line in source.splitlines():
        match = len(line) > width and _LITERAL.fullmatch(line)
        if len(line) > width and (assigned := _ASSIGNED.fullmatch(line)):
            indent, start, literal = assigned.groups()
            pieces = split_literals(f"{indent}    {literal}", width)
            lines.append(f"{indent}{start}(\n{pieces}{indent})")
        else:
            lines += _pieces(match, width) if match else [line]
    return "\n".join(lines) + "\n"


def _pieces(literal: re.Match[str], width: int) -> list[str]:
    indent, prefix, text, comma = literal.groups()

    def line(piece: str) -> str:
        return f'{indent}{prefix if re.search("[{}]", piece) else ""}"{piece}"'

    pieces = [""]
    for word in _WORD.findall(text):
        if pieces[-1] and len(line(pieces[-1] + word) + comma) > width:
            pieces.append("")
        pieces[-1] += word
    *lines, last = map(line, pieces)
    return [*lines, last + comma]
