"""Counting ops without listing them (Pan and Kondor's Theorem 2)."""

from collections import Counter
from functools import cache
from itertools import product
from math import comb, factorial, gcd, prod

from .ops import kappas


@cache
def _stirling_row(size: int) -> tuple[int, ...]:
    row = [1]
    for _ in range(size):
        pairs = zip([*row, 0], [0, *row], strict=True)
        row = [parts * same + fewer for parts, (same, fewer) in enumerate(pairs)]
    return tuple(row)


def stirling(size: int, parts: int) -> int:
    """S(size, parts): the partitions of `size` elements into `parts` blocks."""
    return _stirling_row(size)[parts] if 0 <= parts <= size else 0


def bell(size: int) -> int:
    """B(size): all partitions of `size` elements."""
    return sum(_stirling_row(size))


def pattern_count(k: int, kappa: int) -> int:
    """T(k, kappa): the patterns of k axes that keep kappa blocks."""
    return sum(comb(k, s) * bell(s) * stirling(k - s, kappa) for s in range(k + 1))


def op_counts(k1: int, k2: int) -> tuple[int, ...]:
    """The number of ops for each kappa. They add up to B(k1 + k2)."""
    return tuple(
        factorial(kappa) * pattern_count(k1, kappa) * pattern_count(k2, kappa)
        for kappa in kappas(k1, k2)
    )


def fixed_op_counts(cycles: tuple[int, ...], k2: int) -> tuple[int, ...]:
    """For each kappa, the ops that a permutation of the input's axes does not change.

    `cycles` has the lengths of the permutation's cycles, sorted.
    """
    return tuple(
        factorial(kappa) * _fixed_patterns(cycles, kappa) * pattern_count(k2, kappa)
        for kappa in kappas(sum(cycles), k2)
    )


@cache
def _fixed_patterns(cycles: tuple[int, ...], kappa: int) -> int:
    """Choose which cycles share blocks with the first, then count on without them."""
    if not cycles or kappa < 0:
        return int(kappa == 0)
    total, others = 0, Counter(cycles[1:])
    for taken in product(*(range(count + 1) for count in others.values())):
        joined = +Counter(dict(zip(others, taken, strict=True)))
        rest, common = tuple((others - joined).elements()), gcd(cycles[0], *joined)
        # Summed axes may form d blocks that go round, each cycle in one of d phases.
        summed = sum(d ** sum(taken) for d in range(1, common + 1) if common % d == 0)
        ways = summed * _fixed_patterns(rest, kappa) + _fixed_patterns(rest, kappa - 1)
        total += ways * prod(map(comb, others.values(), taken))
    return total
