"""Irreducible representations (irreps) of the group of pairings of kappa axes.

Each is [kappa!, size, size]: an orthogonal matrix for each pairing, in sorted order.
"""

import itertools

import torch
from torch import Tensor


def _swap_irreps(kappa: int) -> list[Tensor]:
    """For two axes: swapping them keeps one part of x and negates the other."""
    return [sign ** torch.arange(kappa).double().view(-1, 1, 1) for sign in (1, -1)]


def _young_irreps(kappa: int) -> list[Tensor]:
    """For any number of axes, in Young's orthogonal form."""
    tableaux: list[tuple[int, ...]] = [(0,)]  # each as the row of every entry
    for _ in range(kappa - 1):
        grown = itertools.product(tableaux, range(kappa))
        tableaux = [(*t, r) for t, r in grown if r == 0 or t.count(r) < t.count(r - 1)]
    tableaux.sort(key=sorted)
    swaps = torch.zeros(kappa - 1, len(tableaux), len(tableaux), dtype=torch.float64)
    for (at, t), i in itertools.product(enumerate(tableaux), range(kappa - 1)):
        before, after = (t[:entry].count(t[entry]) - t[entry] for entry in (i, i + 1))
        swaps[i, at, at] = cosine = 1 / (after - before)
        if abs(cosine) < 1:
            swaps[i, at, tableaux.index(_swapped(t, i))] = (1 - cosine**2) ** 0.5
    identity, *others = itertools.permutations(range(kappa))
    matrices = {identity: torch.eye(len(tableaux), dtype=torch.float64)}
    for p in others:  # each is one swap away from an earlier one
        i = next(i for i in range(kappa) if p[i] > p[i + 1])
        matrices[p] = matrices[_swapped(p, i)] @ swaps[i]
    whole = torch.stack(list(matrices.values()))
    sizes = [len(list(shape)) for _, shape in itertools.groupby(tableaux, sorted)]
    bands = whole.split_with_sizes(sizes, 1)
    return [band.split_with_sizes(sizes, 2)[i] for i, band in enumerate(bands)]


def _swapped(items: tuple[int, ...], i: int) -> tuple[int, ...]:
    return *items[:i], items[i + 1], items[i], *items[i + 2 :]
