"""Short lists and counts, in words."""

from collections.abc import Sequence


def some(items: Sequence[object], limit: int = 8) -> str:
    """The first few of `items`, and how many others there are."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return (", ".join(map(str, items[:limit])) or "none") + rest


def underscored(*words: str) -> str:
    """An identifier from those of the words that are not empty."""
    return "_".join(filter(None, words))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
