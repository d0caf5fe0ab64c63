"""Irreducible representations (irreps) of the permutations of kappa axes.

--tuned files hold this code, and the generator runs it for the C++ kernels' tables.
"""

import itertools

_Matrix = list[list[float]]


def _irreps(kappa: int) -> list[list[_Matrix]]:
    """Each irrep's matrix for each permutation, in Young's orthogonal form."""
    tableaux: list[tuple[int, ...]] = [()]  # each as the row of every entry
    for _ in range(kappa):
        grown = itertools.product(tableaux, range(kappa))
        tableaux = [(*t, r) for t, r in grown if r == 0 or t.count(r) < t.count(r - 1)]
    shapes = itertools.groupby(sorted(tableaux, key=sorted), sorted)
    return [_irrep(list(alike), kappa) for _, alike in shapes]


def _irrep(tableaux: list[tuple[int, ...]], kappa: int) -> list[_Matrix]:
    """That whose rows and columns are these Young tableaux, all of one shape."""
    identity, *others = itertools.permutations(range(kappa))
    matrices = {identity: [[float(s == t) for t in tableaux] for s in tableaux]}
    for p in others:  # each is an earlier one, times the swap of axes i and i + 1
        i = next(i for i in range(kappa) if p[i] > p[i + 1])
        earlier = matrices[_swapped(p, i)]
        matrices[p] = [[0.0] * len(tableaux) for _ in tableaux]
        for column, t in enumerate(tableaux):
            before, after = (
                t[:entry].count(t[entry]) - t[entry] for entry in (i, i + 1)
            )
            cosine = 1 / (after - before)
            other = tableaux.index(_swapped(t, i)) if abs(cosine) < 1 else column
            for new, old in zip(matrices[p], earlier, strict=True):
                new[column] = cosine * old[column] + (1 - cosine**2) ** 0.5 * old[other]
    return list(matrices.values())


def _swapped(items: tuple[int, ...], i: int) -> tuple[int, ...]:
    return *items[:i], items[i + 1], items[i], *items[i + 2 :]
