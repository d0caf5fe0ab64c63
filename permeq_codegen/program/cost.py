"""What a layer costs, as polynomials in n, the batch size and the channel counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy

from ..core import Pattern, bell, op_counts, pattern_count
from ..core.symmetry import symmetric_counts
from ..errors import PermeqError
from ..spec.selection import Selection
from .schedule import Schedule, plan

N, BATCH, IN, OUT = sympy.symbols("n batch in out", positive=True, integer=True)


class Cost(NamedTuple):
    """Memory is in tensor elements, and a multiply-add is two FLOPs.

    `flops` counts the matrix multiplies of one forward pass. `kept` is what
    autograd holds for the backward pass, and `activations` is every tensor that
    the schedule names, x and y included.
    """

    parameters: sympy.Expr
    flops: sympy.Expr
    kept: sympy.Expr
    activations: sympy.Expr


@dataclass(frozen=True)
class Costs:
    """`bounded` names the figures of `fast` that are only upper bounds."""

    fast: Cost
    algorithm_2: Cost
    schedule: Schedule | None
    bounded: frozenset[str] = frozenset()


class _Sizes(NamedTuple):
    """A schedule's totals, each a sum of n ** order over some of its tensors."""

    multiplied: sympy.Expr
    stacked: sympy.Expr
    keeps_x: bool
    reduced: sympy.Expr
    mixed: sympy.Expr


def layer_costs(selection: Selection) -> Costs:
    """From the schedule, or from closed forms where it is too large to list."""
    try:
        selection.check_limits()
    except PermeqError:
        return counted_costs(selection)
    schedule = plan(selection)
    fast = _fast(selection, _scheduled_sizes(schedule))
    return Costs(fast, _algorithm_2(selection), schedule)


def _fast(selection: Selection, sizes: _Sizes) -> Cost:
    x = N**selection.k1
    inputs = x + sizes.reduced + sizes.stacked
    return Cost(
        parameters=_parameters(selection),
        flops=2 * BATCH * IN * OUT * sizes.multiplied,
        kept=BATCH * IN * (x * int(sizes.keeps_x) + sizes.stacked),
        activations=BATCH * (IN * inputs + OUT * sizes.mixed),
    )


def _algorithm_2(selection: Selection) -> Cost:
    stacked = sum(selection.counts) * N**selection.k2
    return Cost(
        parameters=_parameters(selection),
        flops=2 * BATCH * IN * OUT * stacked,
        kept=BATCH * IN * stacked,
        activations=BATCH * (IN * (N**selection.k1 + stacked) + OUT * N**selection.k2),
    )


def _parameters(selection: Selection) -> sympy.Expr:
    return sum(selection.counts) * IN * OUT + bias_count(selection) * OUT


def bias_count(selection: Selection) -> int:
    # The biases are the ops of a layer with no input axes.
    if selection.symmetric_output:
        return symmetric_counts(0, selection.k2, "output")[0]
    return bell(selection.k2)


def _scheduled_sizes(schedule: Schedule) -> _Sizes:
    y = Pattern.whole(tuple(range(schedule.k2)))
    targets = {y, *(link.small for link in schedule.broadcast)}
    return _Sizes(
        multiplied=_powers(op.kappa for op in schedule.ops),
        stacked=_powers(
            operand.pattern.order for stack in schedule.stacks for operand in stack
        ),
        keeps_x=any(mix.reads_x for mix in schedule.mix),
        reduced=_powers(link.small.order for link in schedule.reduce),
        mixed=_powers(target.order for target in targets),
    )


def counted_costs(selection: Selection) -> Costs:
    """From closed forms alone, some of which are upper bounds."""
    k1, k2 = selection.k1, selection.k2
    every = op_counts(k1, k2)
    counts = selection.counts
    bounded: set[str] = set() if counts == every and k1 == k2 else {"activations"}
    # Ops for each kappa, where all output patterns mix the same stack.
    shared: Sequence[int] | None = None
    if selection.basis == "orbit" and counts != every:
        # Which diagram ops it runs cannot be told without listing them.
        counts = every
        bounded |= {"flops", "kept"}
    elif selection.symmetric_output or selection.named is not None:
        bounded |= {"kept", "activations"}
    else:
        shared = symmetric_counts(k1, k2, selection.symmetric)
        bounded |= {"kept"} if selection.excluded else set()

    def stacked(kappa: int) -> int:
        if shared is None:
            return counts[kappa]
        # An output pattern that has lost an op needs a stack of its own.
        stacks = 1 + shared[kappa] - counts[kappa]
        return min(counts[kappa], stacks * shared[kappa] // pattern_count(k2, kappa))

    sizes = _Sizes(
        multiplied=_polynomial(counts),
        stacked=_polynomial(map(stacked, range(min(k1, k2 + 1)))),
        keeps_x=any(counts[k1:]),
        reduced=_polynomial(pattern_count(k1, order) for order in range(k1)),
        mixed=_polynomial(pattern_count(k2, order) for order in range(k2 + 1)),
    )
    fast = _fast(selection, sizes)
    return Costs(fast, _algorithm_2(selection), None, frozenset(bounded))


def _powers(orders: Iterable[int]) -> sympy.Expr:
    return sympy.Add(*(count * N**order for order, count in Counter(orders).items()))


def _polynomial(coefficients: Iterable[int]) -> sympy.Expr:
    return sympy.Add(*(count * N**order for order, count in enumerate(coefficients)))
