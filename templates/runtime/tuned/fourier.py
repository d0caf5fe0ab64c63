"""Mixing with every pairing at once, in the Fourier basis of the group of pairings."""

import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_Irreps = Callable[[int], list[Tensor]]

_FOURIER_CELLS = 2**12  # at a time, in whole samples; tables are built for that many


def _fourier_mix(x: Tensor, w: Tensor, irreps: _Irreps) -> Tensor:
    """The pairings form a convolution, so each irrep needs just one multiply.

    For two axes: one for the symmetric part of x and one for the antisymmetric.
    """
    pieces = _fourier_pieces(x, irreps)
    matrices = pieces[0][0].matrices(w)
    results = (basis.product(basis.transform(p), matrices) for basis, p in pieces)
    return _joined(results, x.shape[:-1].numel())


def _fourier_unmix(
    x: Tensor, w: Tensor, irreps: _Irreps, dy: Tensor, dw: Tensor, need_dx: bool
) -> Tensor | None:
    pieces, spectrum = _fourier_pieces(x, irreps), torch.zeros_like(w)
    first = pieces[0][0]
    matrices, totals = [m.T for m in first.matrices(w)], first.by_irrep(spectrum)

    def results() -> Iterator[Tensor]:
        for (basis, piece), grad in zip(pieces, dy.split(first.samples), strict=True):
            parts = basis.transform(grad)
            for total, a, b in zip(totals, basis.transform(piece), parts, strict=True):
                total += (a.T @ b).view_as(total)
            del a  # lowers the peak
            yield (
                basis.product(parts, matrices)
                if need_dx
                else piece.flatten(0, -2)[:, :0]
            )

    dx = _joined(results(), x.shape[:-1].numel())
    torch.bmm(
        first.group.T.expand(len(w), -1, -1), spectrum.flatten(2), out=dw.flatten(2)
    )
    return dx if need_dx else None


class _FourierBasis:
    """An orthogonal change of basis on the cells of a few tensors of order kappa.

    A coefficient is a weighted sum of the permutations of one cell, and the other
    way round, so `embedding_bag` does each direction in one pass.
    """

    def __init__(
        self, irreps: _Irreps, kappa: int, n: int, samples: int, dtype: torch.dtype
    ) -> None:
        self.samples = samples
        with torch.device("cpu"):
            rhos = irreps(kappa)
            self.sizes = [rho.shape[1] for rho in rhos]
            self.group = torch.cat([rho.flatten(1).T for rho in rhos]).to(dtype)
            tables = [_coefficients(rho, kappa, n, samples) for rho in rhos]
            self.counts = [len(cells) for cells, _ in tables]
            cells, factors = (torch.cat(t).flatten() for t in zip(*tables, strict=True))
            terms, by_cell = len(self.group), cells.argsort(stable=True)
            starts = torch.arange(0, len(cells), terms).int()
            firsts = torch.searchsorted(
                cells[by_cell], torch.arange(samples * n**kappa)
            )
        self.forward = cells.int(), starts, factors.to(dtype)
        self.inverse = (
            (by_cell // terms).int(),
            firsts.int(),
            factors[by_cell].to(dtype),
        )

    def transform(self, x: Tensor) -> list[Tensor]:
        """One matrix of coefficients for each irrep."""
        return self._split(_bags(x.flatten(0, -2), *self.forward))

    def product(self, parts: list[Tensor], matrices: list[Tensor]) -> Tensor:
        """Each irrep's coefficients times its matrix, as a row for each cell again."""
        rows = parts[0].new_empty(sum(self.counts), matrices[0].shape[1])
        for part, matrix, out in zip(parts, matrices, self._split(rows), strict=True):
            torch.mm(part, matrix, out=out)
        return _bags(rows, *self.inverse)

    def matrices(self, w: Tensor) -> list[Tensor]:
        """For each irrep rho, the sum over pairings of kron(rho, their weights)."""
        spectrum = torch.bmm(self.group.expand(len(w), -1, -1), w.flatten(2))
        parts = self.by_irrep(spectrum.view_as(w))
        return [part.reshape(part.shape[:2].numel(), -1) for part in parts]

    def by_irrep(self, spectrum: Tensor) -> list[Tensor]:
        """Views of transformed weights as [size, in, size, target, out]."""
        targets, _, c, d = spectrum.shape
        parts = spectrum.split_with_sizes([size**2 for size in self.sizes], 1)
        return [
            part.view(targets, size, size, c, d).permute(1, 3, 2, 0, 4)
            for part, size in zip(parts, self.sizes, strict=True)
        ]

    def _split(self, rows: Tensor) -> list[Tensor]:
        parts = zip(rows.split_with_sizes(self.counts), self.sizes, strict=True)
        return [part.view(-1, size * rows.shape[1]) for part, size in parts]


_fourier_basis = functools.lru_cache(maxsize=64)(_FourierBasis)


def _fourier_pieces(x: Tensor, irreps: _Irreps) -> list[tuple[_FourierBasis, Tensor]]:
    kappa, n = x.dim() - 2, x.shape[1]
    pieces = x.split(max(1, _FOURIER_CELLS // n**kappa))
    return [(_fourier_basis(irreps, kappa, n, len(p), x.dtype), p) for p in pieces]


def _coefficients(
    rho: Tensor, kappa: int, n: int, samples: int
) -> tuple[Tensor, Tensor]:
    """For each coefficient of an irrep: the kappa! cells it sums, and their factors."""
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
    factors = rho.permute(1, 2, 0)[row] * norms[orbit, None, None]
    cells = orbits[orbit, None] + n**kappa * torch.arange(samples).view(-1, 1, 1, 1)
    shape = samples, *factors.shape
    return cells.expand(shape).flatten(0, 2), factors.expand(shape).flatten(0, 2)


def _bags(x: Tensor, rows: Tensor, starts: Tensor, factors: Tensor) -> Tensor:
    x = x.detach()  # or embedding_bag would prepare for its own backward pass
    return torch.embedding_bag(x, rows, starts, per_sample_weights=factors)[0]


def _joined(pieces: Iterator[Tensor], rows: int) -> Tensor:
    """torch.cat, holding one piece at a time."""
    piece = next(pieces)
    if len(piece) == rows:
        return piece
    whole = piece.new_empty(rows, piece.shape[1])
    first, *others = whole.split(len(piece))
    first.copy_(piece)
    del piece
    for out in others:
        out.copy_(next(pieces))
    return whole
