"""A header's command, wrapped as a shell would read it, and read back.

A value too long for a line becomes quoted pieces. Two values never stand side by
side in our commands, so neighbouring quotes always mean one value, however a
formatter has moved the line breaks since.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|[^\s'"\\])+""")
# A value is best cut after an item of its list, then after a comma, then anywhere.
_CUTS = (r"(?<=, )", r"(?<=[, ])", r"(?<=.)")


def wrap_command(words: Sequence[str], width: int, backslashes: bool) -> list[str]:
    """Lines of at most `width`. Backslashes let a shell take them as one command."""
    if len(whole := shlex.join(words)) <= width:
        return [whole]
    between_words, within_word = (" \\", "\\") if backslashes else ("", "")
    room = width - len(between_words)
    lines = [words[0]]
    for word in words[1:]:
        quoted = shlex.quote(word)
        if len(lines[-1]) + 1 + len(quoted) <= room:
            lines[-1] += f" {quoted}"
            continue
        lines[-1] += between_words
        pieces = [quoted] if len(quoted) <= room else _pieces(word, room)
        lines += [piece + within_word for piece in pieces[:-1]] + pieces[-1:]
    return lines


def read_command(text: str) -> str:
    """The command on one line, from the wrapped lines joined by spaces."""
    words: list[str] = []
    for word in _WORD.findall(text):
        continues = words and words[-1].endswith("'") and word.startswith("'")
        words += [word] if continues or not words else [" ", word]
    return shlex.join(shlex.split("".join(words)))


def _pieces(value: str, room: int) -> list[str]:
    pieces = [""]
    for part in _parts(value, room, _CUTS):
        if len(_quoted(pieces[-1] + part)) > room:
            pieces.append("")
        pieces[-1] += part
    return [_quoted(piece) for piece in pieces]


def _parts(text: str, room: int, cuts: Sequence[str]) -> Iterator[str]:
    if len(_quoted(text)) <= room:
        yield text
        return
    for part in re.split(cuts[0], text):
        yield from _parts(part, room, cuts[1:])


def _quoted(text: str) -> str:
    quoted = shlex.quote(text)
    return f"'{text}'" if quoted == text else quoted
