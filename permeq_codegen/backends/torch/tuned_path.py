"""The schedule and its adjoint as in-place code, for a custom autograd.Function."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from math import isqrt

from ...core import Pattern
from ...core.irreps import SignedSquares, irreps
from ...program.schedule import Link, Schedule, input_name, output_name
from ...program.schedule.blocks import Block, fuse
from ..python.expressions import Axes, commented
from ..render import render

Namer = Callable[[Pattern], str]

_OPS_NAMED_BY_A_BLOCK = 9
_SPARSE_FROM = 8  # tensors that the mix reads or writes


class TunedPath:
    """Writes `_tuned_forward` and `_tuned_backward`.

    Backward is forward read from the other end: dy is reduced along the
    broadcast tree, and dx is broadcast along the reduce tree.
    """

    def __init__(self, schedule: Schedule, width: int, prefix: str = "") -> None:
        self.schedule = schedule
        self.width = width
        self.prefix = prefix
        self.blocks = fuse(schedule)
        self.biases = [Pattern(labels, ()) for labels in schedule.biases]
        self.stacks: dict[tuple[Pattern, ...], str] = {}
        seen: Counter[int] = Counter()
        for sources in dict.fromkeys(block.sources for block in self.blocks):
            kappa = sources[0].order
            seen[kappa] += 1
            name = f"x_kappa{kappa}" + (f"_{seen[kappa]}" if seen[kappa] > 1 else "")
            self.stacks[sources] = name if sources[1:] else input_name(sources[0])

    @property
    def has_sparse_passes(self) -> bool:
        """Whether it makes enough small calls for two sparse products to beat them."""
        tensors = sum(len(block.sources) + len(block.targets) for block in self.blocks)
        return tensors >= _SPARSE_FROM

    def source(self) -> str:
        schedule = self.schedule
        stages = {
            "reduce": self._reduce(),
            "mix": self._mix(),
            "broadcast": self._broadcast(),
            "reduce_dy": _descend(schedule.broadcast[::-1], _dy, scaled=False),
            "unmix": self._unmix(),
            "broadcast_dx": self._broadcast_dx(),
        }
        return render(
            "layer/tuned/passes.py.jinja",
            prefix=self.prefix,
            stacks=[name for name in self.stacks.values() if name != "x"],
            saved=self._saved(),
            scales=any(link.kind == "sum" for link in schedule.reduce),
            dy_biases=[_dy(pattern) for pattern in self.biases],
            layout=self._layout() if self.has_sparse_passes else None,
            batch_end=-1 - schedule.k1,
            **{stage: "\n".join(lines) for stage, lines in stages.items()},
        )

    def _saved(self) -> str:
        """The names under which backward unpacks x and the stacks."""
        names = self.stacks.values()
        first = "x" if "x" in names else "_"
        return ", ".join([first, *(name for name in names if name != "x")])

    def _layout(self) -> str:
        def names(patterns: Iterable[Pattern]) -> tuple[str, ...]:
            return tuple(map(str, patterns))

        blocks = ((names(b.targets), b.pairings, names(b.sources)) for b in self.blocks)
        return f"({names(self.biases)}, ({''.join(f'{block}, ' for block in blocks)}))"

    def _reduce(self) -> Iterator[str]:
        yield from _descend(self.schedule.reduce, input_name, scaled=True)
        for sources, name in self.stacks.items():
            if len(sources) > 1:
                yield f"{name} = torch.cat([{_names(sources, input_name)}], dim=-1)"

    def _mix(self) -> Iterator[str]:
        started: set[Pattern] = set()
        for block in self.blocks:
            call = f"_mix{self._call(block)})"
            first, *rest = _receive(block.targets, output_name, call, started)
            yield from commented(first, self._served(block), self.width)
            yield from rest

    def _broadcast(self) -> Iterator[str]:
        started = {target for block in self.blocks for target in block.targets}
        for number, target in enumerate(self.biases):
            if target in started:
                yield f"{output_name(target)} += bias[{number}]"
            else:
                yield f"{output_name(target)} = bias[{number}].expand(*batch, -1)"
            started.add(target)
        yield from _ascend(self.schedule.broadcast, output_name, started, scaled=False)

    def _unmix(self) -> Iterator[str]:
        # The largest goes first, while little else is held.
        for number, block in reversed(list(enumerate(self.blocks))):
            gradients = (
                f"[{_names(block.targets, _dy)}], dw[{block.start}:{block.stop}]"
            )
            yield f"dx_block{number} = _unmix{self._call(block)}, {gradients}, need_dx)"

    def _broadcast_dx(self) -> Iterator[str]:
        started: set[Pattern] = set()
        for number, block in enumerate(self.blocks):
            yield from _receive(block.sources, _dx, f"dx_block{number}", started)
        yield from _ascend(self.schedule.reduce[::-1], _dx, started, scaled=True)

    def _call(self, block: Block) -> str:
        """What follows "_mix" or "_unmix": the variant and the shared arguments."""
        arguments = f"{self.stacks[block.sources]}, weight[{block.start}:{block.stop}]"
        if block.is_convolution:
            return f"_paired({arguments}, _ALL_PAIRINGS[{block.kappa}]"
        if block.permutes:
            return f"_paired({arguments}, {list(block.pairings)}"
        return f"_block({arguments}"

    def _served(self, block: Block) -> str:
        ops = self.schedule.ops[block.start : block.stop]
        if len(ops) <= _OPS_NAMED_BY_A_BLOCK:
            return ", ".join(map(str, ops))
        return f"The {len(ops)} ops from {ops[0]} to {ops[-1]}."


def irreps_literal(kappas: Iterable[int]) -> str:
    """The `_IRREPS` table of the generated file."""
    lines = []
    for kappa in sorted(kappas):
        rows = (f"[{', '.join(map(_matrix, swaps))}]," for swaps in irreps(kappa))
        lines.append(f"{kappa}: [{' '.join(rows)}],")
    return "{" + " ".join(lines) + "}"


def _matrix(matrix: SignedSquares) -> str:
    return "[" + ", ".join(f"[{', '.join(map(_root, row))}]" for row in matrix) + "]"


def _root(square: Fraction) -> str:
    top, bottom = abs(square.numerator), isqrt(square.denominator)
    text = str(isqrt(top)) if isqrt(top) ** 2 == top else f"{top}**0.5"
    return "-" * (square < 0) + text + (f" / {bottom}" if bottom > 1 else "")


def _dx(pattern: Pattern) -> str:
    return "d" + input_name(pattern)


def _dy(pattern: Pattern) -> str:
    return "d" + output_name(pattern)


def _names(patterns: Iterable[Pattern], name: Namer) -> str:
    return ", ".join(map(name, patterns))


def _receive(
    patterns: Sequence[Pattern], name: Namer, results: str, started: set[Pattern]
) -> Iterator[str]:
    """Name each of `results`, or add it to the tensor that has the name already."""
    if len(patterns) == 1:
        assign = "+=" if patterns[0] in started else "="
        yield f"{name(patterns[0])} {assign} {results}[0]"
    elif started.isdisjoint(patterns):
        yield f"{_names(patterns, name)} = {results}"
    else:
        yield f"parts = {results}"
        for number, pattern in enumerate(patterns):
            assign = "+=" if pattern in started else "="
            yield f"{name(pattern)} {assign} parts[{number}]"
    started.update(patterns)


def _scale(link: Link) -> str:
    power = f" ** {len(link.axes)}" if len(link.axes) > 1 else ""
    return f"scale[{link.small.order}]{power}"


def _descend(links: Iterable[Link], name: Namer, scaled: bool) -> Iterator[str]:
    for link in links:
        large, dims = name(link.large), Axes(link.large.order).dims(link.axes)
        if link.kind == "diagonal":
            value = f"_diagonal({large}, {dims})"
        else:
            value = f"{large}.sum({f'({dims})' if len(link.axes) > 1 else dims})"
            value += f".mul_({_scale(link)})" if scaled else ""
        yield f"{name(link.small)} = {value}"


def _ascend(
    links: Iterable[Link], name: Namer, started: set[Pattern], scaled: bool
) -> Iterator[str]:
    # Sums go first, so that a tensor with no mix of its own starts as a repeat.
    for link in sorted(links, key=lambda s: (s.large.order, s.large, s.kind != "sum")):
        small, large, axes = name(link.small), name(link.large), Axes(link.large.order)
        dims = axes.dims(link.axes)
        if scaled and link.kind == "sum":
            small += f".mul_({_scale(link)})"
        if link.large in started and link.kind == "sum":
            yield f"{large} += {axes.unsqueezed(small, link.axes)}"
        elif link.large in started:
            yield f"_diagonal({large}, {dims}).add_({small})"
        elif link.kind == "sum":
            # Not contiguous(), which copies nothing at n = 1: later steps write here.
            copy = "clone(memory_format=torch.contiguous_format)"
            yield f"{large} = _repeat({small}, [{dims}], n).{copy}"
        else:
            yield f"{large} = _to_diagonal({small}, {dims})"
        started.add(link.large)
