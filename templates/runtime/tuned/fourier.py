"""Tables for the Fourier basis of the group of pairings."""

import itertools

import torch
from torch import Tensor

from ..common.irreps import _irreps
from .sparse import _batches, _Entries, _entries, _LruCache, _Piece, _Sparse, _SparseMix

_Block = tuple[int, int, int]  # the axes that it pairs, its targets and its sources


def _irrep_tensors(kappa: int) -> list[Tensor]:
    """Each is [kappa!, size, size]."""
    return [torch.tensor(rho, dtype=torch.float64) for rho in _irreps(kappa)]


def _coefficients(rho: Tensor, kappa: int, n: int) -> _Entries:
    """An irrep's Fourier coefficients: weighted sums of the permutations of a cell."""
    indices = torch.combinations(torch.arange(n), kappa, with_replacement=True)
    # A cell with equal indices has fewer permutations, so fewer coefficients. With
    # those indices first, the spare ones are 0, and can be left out.
    repeats = (indices[:, :, None] == indices[:, None]).sum(2)
    indices = indices.gather(1, repeats.argsort(descending=True, stable=True))
    pairings = torch.tensor(list(itertools.permutations(range(kappa))))
    orbits = indices[:, pairings] @ n ** torch.arange(kappa - 1, -1, -1)
    fixing = (orbits == orbits[:, :1]).double()
    orbit, row = (fixing @ rho.diagonal(0, 1, 2) > 1e-9).nonzero().T
    norms = (rho.shape[1] / len(rho) / fixing.sum(1)).sqrt()
    values = rho.permute(1, 2, 0)[row] * norms[orbit, None, None]
    return _entries(orbits[orbit, None], values)


@_LruCache
def _fourier_weights(blocks: tuple[_Block, ...], c: int, dtype: torch.dtype) -> _Sparse:
    """For each block and irrep rho, the sum over pairings of kron(rho, weights)."""
    groups, start = [], 0
    with torch.device("cpu"):
        for kappa, targets, sources in blocks:
            for rho in _irrep_tensors(kappa):
                (pairings, size, _), width = rho.shape, sources * c
                rows = start + torch.arange(targets * pairings * width)
                rows = rows.view(targets, pairings, width).permute(2, 0, 1)
                values = rho.permute(1, 2, 0).repeat_interleave(width, 0)
                values = values.repeat_interleave(targets, 1)
                groups.append(_entries(rows.repeat(size, size, 1), values))
            start += rows.numel()
    return _Sparse(groups, start, 1, dtype)


@_LruCache
def _fourier_piece(kappa: int, n: int, samples: int, dtype: torch.dtype) -> _Piece:
    with torch.device("cpu"):
        groups = [_coefficients(rho, kappa, n) for rho in _irrep_tensors(kappa)]
    basis = _Sparse(groups, n**kappa, samples, dtype)
    return _Piece(basis, basis)  # it is orthogonal


def _fourier_mix(x: Tensor, w: Tensor) -> _SparseMix:
    """One multiply for each irrep, in place of one for each pairing.

    For two axes: one for the symmetric part of x and one for the antisymmetric.
    """
    kappa, n = x.dim() - 2, x.shape[1]
    batches = _batches(len(x), n**kappa)
    pieces = [_fourier_piece(kappa, n, len(b), x.dtype) for b in batches]
    order = _fourier_weights(((kappa, len(w), 1),), w.shape[2], x.dtype)
    return _SparseMix(pieces, order, w)
