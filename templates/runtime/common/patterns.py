"""Bias patterns, where there are too many to list."""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

_Row = TypeVar("_Row")


def _patterns(sets: Sequence[str]) -> list[str]:
    """The ways for indices over these sets to be equal: abc, abb, aba, aab, aaa."""
    patterns = [""]
    for name in sets:
        patterns = [
            start + letter
            for start in patterns
            for letter in string.ascii_lowercase[len(set(start)) :: -1]
            if letter not in start or sets[start.index(letter)] == name
        ]
    return patterns


def _by_pattern(
    rows: Mapping[str, _Row],
    zero: _Row,
    sets: Sequence[str],
    tie: Callable[[int, int, _Row, _Row], _Row],
    start: str = "",
) -> _Row:
    """The rows whose patterns begin with `start`, each on the cells that fit it.

    tie(axis, other, y, tied) brings `tied` into y where the two axes' indices agree.
    """
    if (axis := len(start)) == len(sets):
        return rows.get(start, zero)
    *earlier, new = list(string.ascii_lowercase[: len(set(start)) + 1])
    y = _by_pattern(rows, zero, sets, tie, start + new)
    for letter in earlier:
        if sets[other := start.index(letter)] == sets[axis]:
            y = tie(axis, other, y, _by_pattern(rows, zero, sets, tie, start + letter))
    return y
