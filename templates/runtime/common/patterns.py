"""Bias patterns, where there are too many to list."""

import string
from collections.abc import Sequence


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
