"""The schedule as straight-line code that autograd differentiates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from ...core import Op, Pattern, letters
from ...program.schedule import Link, Mix, Operand, Schedule, input_name, output_name
from ..render import render
from .expressions import Axes, comment_lines, commented

_STEPS_IN_ONE_FUNCTION = 30
_OPS_NAMED_BY_A_REDUCTION = 3


class FastPath:
    """Writes `_schedule`, with a function for each stage where it is long.

    `prefix` tells the functions of several layers in one file apart.
    """

    def __init__(self, schedule: Schedule, width: int, prefix: str = "") -> None:
        self.schedule = schedule
        self.width = width
        self.prefix = prefix
        steps = len(schedule.reduce) + len(schedule.mix) + len(schedule.broadcast)
        self.split = steps > _STEPS_IN_ONE_FUNCTION
        self.stack_names = self._name_stacks()
        self.root = Pattern.whole(tuple(range(schedule.k2)))

    @property
    def pools(self) -> bool:
        return any(link.kind == "sum" for link in self.schedule.reduce)

    @property
    def needs_size(self) -> bool:
        """Whether some tensor gets all of an axis by repeating."""
        return any("_repeat(" in line for line in self._broadcast())

    def source(self) -> str:
        return render(
            (
                "layer/schedule_split.py.jinja"
                if self.split
                else "layer/schedule.py.jinja"
            ),
            prefix=self.prefix,
            pools=self.pools,
            needs_size=self.needs_size,
            stacks=list(self.stack_names.values()),
            reads_x=any(mix.reads_x for mix in self.schedule.mix),
            reduce="\n".join(self._reduce()),
            mix="\n".join(self._mix()),
            broadcast="\n".join(self._broadcast()),
            result=self._y(self.root),
        )

    def _name_stacks(self) -> dict[tuple[Operand, ...], str]:
        """x_kappa1, or x_kappa1_1, x_kappa1_2 where a subset needs several."""
        stacks = self.schedule.stacks
        per_kappa = Counter(stack[0].pattern.order for stack in stacks)
        seen: Counter[int] = Counter()
        names = {}
        for stack in stacks:
            kappa = stack[0].pattern.order
            seen[kappa] += 1
            names[stack] = f"x_kappa{kappa}"
            if per_kappa[kappa] > 1:
                names[stack] += f"_{seen[kappa]}"
            if len(stack) == 1 and _operand(stack[0]).isidentifier():
                names[stack] = _operand(stack[0])
        return names

    def _y(self, pattern: Pattern) -> str:
        name = output_name(pattern)
        if not self.split:
            return name
        return f'y["{name.removeprefix("y").lstrip("_") or letters(pattern.labels)}"]'

    def _reduce(self) -> Iterator[str]:
        readers = defaultdict(list)
        for op in self.schedule.ops:
            readers[op.input_pattern].append(op)
        for link in self.schedule.reduce:
            code = f"{input_name(link.small)} = {_reduction(link)}"
            yield from commented(code, _served(readers[link.small]), self.width)
        for stack, name in self.stack_names.items():
            operands = [_operand(operand) for operand in stack]
            if len(operands) > 1:
                yield f"{name} = torch.cat([{', '.join(operands)}], dim=-1)"
            elif operands != [name]:
                yield f"{name} = {operands[0]}"

    def _split_weight(self) -> Iterator[str]:
        """One split, where a slice for each multiply would each get a full gradient."""
        sizes = [len(mix.ops) for mix in self.schedule.mix]
        if max(sizes) == 1:
            yield "w = weight.unbind()"
            return
        runs = (f"[{size}] * {len(list(run))}" for size, run in groupby(sizes))
        yield f"sizes = {min(str(sizes), ' + '.join(runs), key=len)}"
        yield "w = [part.flatten(0, 1) for part in weight.split_with_sizes(sizes)]"

    def _mix(self) -> Iterator[str]:
        yield from self._split_weight()
        started: set[Pattern] = set()
        for number, mix in enumerate(self.schedule.mix):
            if self.split and mix.kappa not in {target.order for target in started}:
                yield ""
            stack = "x" if mix.reads_x else self.stack_names[mix.operands]
            product = f"{stack} @ w[{number}]"
            if mix.reads_x and list(mix.ops[0].pairing) != list(range(mix.kappa)):
                product = Axes(mix.kappa).permuted(f"({product})", mix.ops[0].pairing)
            assign = "+=" if mix.target in started else "="
            started.add(mix.target)
            code = f"{self._y(mix.target)} {assign} {product}"
            yield from commented(code, _weights_of(mix), self.width)

    def _broadcast(self) -> Iterator[str]:
        mixed = {mix.target for mix in self.schedule.mix}
        started = set(mixed)
        biased = [Pattern(labels, ()) for labels in self.schedule.biases]
        yield f"b = bias.to({self._y(self.schedule.mix[0].target)}.dtype).unbind()"
        for number, target in enumerate(biased):
            y = self._y(target)
            yield f"{y} = {f'{y} + ' if target in started else ''}b[{number}]"
            started.add(target)

        # Under vmap over the bias alone, += needs a left side that has a bias in it.
        has_bias = set(biased)
        for order in range(1, self.schedule.k2 + 1):
            links = [s for s in self.schedule.broadcast if s.large.order == order]
            if self.split:
                yield ""
                yield from comment_lines(f"Into order {order}.", self.width)
            for link in sorted(links, key=lambda s: (s.large, s.small not in has_bias)):
                y = self._y(link.large)
                term = self._spread(link, in_full=link.large not in started)
                if link.large not in started:
                    yield f"{y} = {term}"
                elif link.large == self.root and link.large in mixed & has_bias:
                    yield f"{y} += {term}"
                else:
                    yield f"{y} = {y} + {term}"
                started.add(link.large)
                if link.small in has_bias:
                    has_bias.add(link.large)

    def _spread(self, link: Link, in_full: bool) -> str:
        small, axes = self._y(link.small), Axes(link.large.order)
        if link.kind == "diagonal":
            return f"_to_diagonal({small}, {axes.dims(link.axes)})"
        if in_full:
            return f"_repeat({small}, [{axes.dims(link.axes)}], n)"
        return axes.unsqueezed(small, link.axes)


def _reduction(link: Link) -> str:
    tensor, axes = input_name(link.large), Axes(link.large.order)
    if link.kind == "diagonal":
        return f"_diagonal({tensor}, {axes.dims(link.axes)})"
    for axis in link.axes:  # from the left, which leaves the later dims unchanged
        tensor = f"pool({tensor}, {axes.dim(axis)})"
    return tensor


def _operand(operand: Operand) -> str:
    pattern, pairing = operand
    return Axes(pattern.order).permuted(input_name(pattern), pairing)


def _served(ops: Sequence[Op]) -> str:
    if not ops:
        return "on the way to smaller ones"
    if len(ops) <= _OPS_NAMED_BY_A_REDUCTION:
        return "for " + ", ".join(map(str, ops))
    return f"for {ops[-1]} and {len(ops) - 1} more"


def _weights_of(mix: Mix) -> str:
    where = mix.start if len(mix.ops) == 1 else f"{mix.start}:{mix.stop}"
    return f"weight[{where}]: " + ", ".join(map(str, mix.ops))
