"""Reading ops as users write them: "ij -> ji", "AB→BA" or "{1,4},{2,3}"."""

import re
from string import ascii_lowercase

from ..errors import PermeqError
from .ops import Op

_ARROW = re.compile("->|→")
_BLOCK = re.compile(r"\{([^{}]*)\}")
# Commas and spaces separate ops, except within a partition.
_ITEM = re.compile(r"\s*\{[{}0-9,\s]*|[^,]+")


def parse_op(text: str, k1: int | None = None, k2: int | None = None) -> Op:
    """One op, by name or as a partition. It must have the orders that are given."""
    text = text.strip().strip("'\"")
    op = _parse_partition(text, k1, k2) if "{" in text else _parse_name(text)
    if k1 not in (None, op.k1) or k2 not in (None, op.k2):
        wanted = f"{op.k1 if k1 is None else k1} to {op.k2 if k2 is None else k2}"
        raise PermeqError(
            f"op {text!r} maps order {op.k1} to {op.k2}, "
            f"but the layer maps order {wanted}"
        )
    return op


def parse_ops(text: str, k1: int | None = None, k2: int | None = None) -> list[Op]:
    """Ops separated by commas, semicolons or lines, with # comments."""
    items = []
    for line in text.splitlines():
        for part in line.partition("#")[0].split(";"):
            for item in _ITEM.findall(part.replace("'", "").replace('"', "")):
                items += _split_at_spaces(item)
    return [parse_op(item, k1, k2) for item in items if item.strip()]


def _split_at_spaces(item: str) -> list[str]:
    """Spaces separate names only where every word is a whole name."""
    words = item.split()
    return words if all(len(_ARROW.findall(word)) == 1 for word in words) else [item]


def _parse_name(text: str) -> Op:
    sides = _ARROW.split("".join(text.split()).lower())
    if len(sides) > 2:
        raise PermeqError(
            f"op {text!r} has {len(sides) - 1} arrows: separate ops with commas"
        )
    if len(sides) < 2:
        raise PermeqError(
            f"op {text!r} has no '->': write a name such as 'ab->ba' (in quotes, "
            "in a shell) or a partition such as '{1,4},{2,3}'"
        )
    if "*" in sides[0]:
        raise PermeqError(
            f"op {text!r} has a '*': a product's op names its tensors, as in "
            "'left[ab]*right[bc]->[ac]', and needs a --signature with that product"
        )
    for symbol in "".join(sides):
        if symbol not in ascii_lowercase:
            raise PermeqError(
                f"op {text!r} contains {symbol!r}: an index is one letter, a to z"
            )
    return Op.of(*sides)


def _parse_partition(text: str, k1: int | None, k2: int | None) -> Op:
    if k1 is None or k2 is None:
        raise PermeqError(f"the partition {text!r} needs --k1 and --k2")
    if _BLOCK.sub("", re.sub(r"[\s,]", "", text)) not in ("", "{}"):
        raise PermeqError(f"{text!r} is not a partition such as '{{1,4}},{{2,3}}'")
    members = [block.replace(",", " ").split() for block in _BLOCK.findall(text)]
    axes = [str(axis) for axis in range(1, k1 + k2 + 1)]
    if sorted(axis for block in members for axis in block) != sorted(axes):
        raise PermeqError(
            f"the partition {text!r} must hold each of 1..{k1 + k2} exactly once "
            "(separate several partitions with ';')"
        )
    owner = {axis: number for number, block in enumerate(members) for axis in block}
    labels = [owner[axis] for axis in axes]
    return Op.of(labels[k2:], labels[:k2])
