"""Irreducible representations of the symmetric group, in Young's orthogonal form."""

from collections.abc import Iterator
from fractions import Fraction

from .partitions import Labels

SignedSquares = list[list[Fraction]]
"""A matrix with each entry e stored exactly, as e * |e|."""


def irreps(kappa: int) -> list[list[SignedSquares]]:
    """For each irrep of S_kappa, the matrices of its kappa - 1 adjacent swaps."""
    shapes: dict[Labels, list[Labels]] = {}
    for rows in _tableaux(kappa):
        shapes.setdefault(tuple(sorted(rows)), []).append(rows)
    return [
        [_swap_matrix(tableaux, i) for i in range(kappa - 1)]
        for tableaux in shapes.values()
    ]


def _tableaux(size: int) -> Iterator[Labels]:
    """The standard Young tableaux, each as the row of every entry."""
    if size == 0:
        yield ()
        return
    for rows in _tableaux(size - 1):
        for row in range(size):
            if row == 0 or rows.count(row) < rows.count(row - 1):
                yield (*rows, row)


def _swap_matrix(tableaux: list[Labels], i: int) -> SignedSquares:
    matrix = [[Fraction(0)] * len(tableaux) for _ in tableaux]
    for at, rows in enumerate(tableaux):
        content = [rows[:entry].count(row) - row for entry, row in enumerate(rows)]
        inverse = Fraction(1, content[i + 1] - content[i])
        matrix[at][at] = inverse * abs(inverse)
        if abs(inverse) < 1:
            swapped = (*rows[:i], rows[i + 1], rows[i], *rows[i + 2 :])
            matrix[at][tableaux.index(swapped)] = 1 - inverse**2
    return matrix
