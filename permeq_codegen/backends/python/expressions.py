"""Small torch expressions that the op functions and the fast paths share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from .source import wrap


@dataclass(frozen=True)
class Axes:
    """The entity axes of a tensor, counted from the end so that any batch works."""

    order: int
    channels_last: bool = True
    swap: ClassVar = "{}.transpose({})"
    move: ClassVar = "{}.movedim({})"

    def dim(self, axis: int) -> int:
        return axis - self.order - self.channels_last

    def dims(self, axes: Iterable[int]) -> str:
        return ", ".join(str(self.dim(axis)) for axis in axes)

    def permuted(self, tensor: str, sources: Sequence[int]) -> str:
        """A view whose axis i is axis sources[i] of `tensor`."""
        moved = [axis for axis, source in enumerate(sources) if axis != source]
        if len(moved) == 2:
            return self.swap.format(tensor, self.dims(moved))
        for target, source in enumerate(sources):
            rest = [other for other in sources if other != source]
            if rest == sorted(rest):
                return self.move.format(tensor, self.dims((source, target)))
        origins = self.dims(sources[axis] for axis in moved)
        return self.move.format(tensor, f"({origins}), ({self.dims(moved)})")

    def unsqueezed(self, tensor: str, axes: Iterable[int]) -> str:
        """`tensor` with new axes of size 1, which gives it these axes."""
        dims = (self.dim(axis) for axis in sorted(axes, reverse=True))
        return tensor + "".join(f".unsqueeze({dim})" for dim in dims)


def commented(code: str, comment: str, width: int) -> list[str]:
    """A line of a function body with its comment: after it if that fits, else above."""
    if len(f"    {code}  # {comment}") <= width:
        return [f"{code}  # {comment}"]
    return [*comment_lines(comment, width), code]


def comment_lines(comment: str, width: int) -> list[str]:
    return wrap(comment, width - 4, "# ")
