"""Passes for small samples, where the time goes into calls and not arithmetic."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..pytorch.entities import _IndexSet
from .fourier import _Block, _coefficients, _fourier_weights, _Irreps
from .passes import _LinearSet, _zero_padding
from .sparse import (
    _batches,
    _Entries,
    _entries,
    _Piece,
    _Sparse,
    _sparse_mix,
    _sparse_unmix,
)
from .stand_in import _StandIn

_SMALL_CELLS = 2**9  # of one sample, at most
_SMALL_WEIGHTS = 2**20  # more are too costly to rearrange in each call


def _one_pairing(kappa: int) -> list[Tensor]:
    return [torch.ones(1, 1, 1, dtype=torch.float64)]


class _Multiply(NamedTuple):
    operand: Tensor
    gradients: list[Tensor]  # of its products
    irreps: _Irreps = _one_pairing


class _Small(NamedTuple):
    """On small samples the time goes into calls. So all the reducing is one product
    with a sparse matrix, and all the broadcasting another."""

    multiplies: Callable[..., tuple[list[_Multiply], Tensor]]
    k1: int
    k2: int

    def instead_of(self, passes: _StandIn, weight: Tensor, n: _IndexSet) -> _StandIn:
        small = n.size ** max(self.k1, self.k2) <= _SMALL_CELLS
        if not (weight.is_cpu and weight.numel() <= _SMALL_WEIGHTS and small):
            return passes
        return _StandIn(passes.schedule, self.reduce, self.forward, self.backward)

    def reduce(self, x: Tensor, n: _LinearSet) -> tuple[Tensor, list[Tensor]]:
        return _zero_padding(x, [n] * self.k1), []

    def forward(
        self, x: Tensor, kept: object, weight: Tensor, bias: Tensor, n: _LinearSet
    ) -> Tensor:
        y = _sparse_mix(*self.tables(x, n), x, weight, bias)
        y = y.view(*x.shape[: -1 - self.k1], *[n.size] * self.k2, -1)
        return _zero_padding(y, [n] * self.k2, in_place=True)

    def backward(
        self,
        dy: Tensor,
        need_dx: bool,
        x: Tensor,
        kept: object,
        weight: Tensor,
        n: _LinearSet,
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        x, dy = _zero_padding(x, [n] * self.k1), _zero_padding(dy, [n] * self.k2)
        dx, dweight, dbias = _sparse_unmix(*self.tables(x, n), x, weight, dy, need_dx)
        total = functools.reduce(torch.add, dbias).view(
            *_probe(self, n.size).biases, -1
        )
        if not need_dx:
            return None, dweight, total
        return _zero_padding(dx, [n] * self.k1, in_place=True), dweight, total

    def tables(self, x: Tensor, n: _LinearSet) -> tuple[list[_Piece], _Sparse]:
        divisor, pieces = n.divisor(x), []
        samples = x.shape[: -1 - self.k1].numel()
        for batch in _batches(samples, n.size ** max(self.k1, self.k2)):
            shared = 1 if isinstance(divisor, Tensor) else divisor
            piece, sample, sums = _small_piece(
                self, n.size, len(batch), shared, x.dtype
            )
            if isinstance(divisor, Tensor):  # each sample has its own
                piece = piece._replace(
                    scale=divisor.take(sample + batch.start) ** -sums
                )
            pieces.append(piece)
        blocks = _probe(self, n.size).blocks
        return pieces, _fourier_weights(blocks, x.shape[-1], x.dtype)


class _Probe(NamedTuple):
    read: list[_Entries]
    write: list[_Entries]
    sums: list[Tensor]  # how many indices each row of `read` has summed
    blocks: tuple[_Block, ...]
    biases: torch.Size


@functools.lru_cache(maxsize=64)
def _probe(small: _Small, n: int) -> _Probe:
    """Finds both matrices by giving each cell of a sample a channel of its own."""
    read, write, sums, blocks = [], [], [], []
    with torch.device("cpu"):
        x, dy = (torch.eye(n**k).double().view(*[n] * k, -1) for k in small[1:])
        (multiplies, dbias), (halved, _) = (
            small.multiplies(x, dy, _LinearSet.of(_IndexSet(n, None, "sum", divisor)))
            for divisor in (1, 2)
        )
        for (operand, grads, irreps), half in zip(multiplies, halved, strict=True):
            cells = operand.shape[:-1].numel()
            a = operand.reshape(cells, -1, x.shape[-1])
            b = torch.cat(grads, -1).view(cells, -1, dy.shape[-1])
            own = (a.sum((0, 2)) / half.operand.reshape(a.shape).sum((0, 2))).log2()
            kappa, size = (
                (1, cells) if irreps is _one_pairing else (operand.dim() - 1, n)
            )
            blocks.append((irreps, kappa, b.shape[1], a.shape[1]))
            for rho in irreps(kappa):
                basis = _coefficients(rho, kappa, size)
                read.append(_transformed(basis, a))
                write.append(_transformed(basis, b))
                sums.append(own.round().repeat(basis.m * basis.k))
        write.append(_dense(dbias.reshape(1, -1, dy.shape[-1])))
    return _Probe(read, write, sums, tuple(blocks), dbias.shape[:-1])


def _transformed(basis: _Entries, rows: Tensor) -> _Entries:
    cells, k, columns = rows.shape
    product = _Sparse([basis], cells, 1, rows.dtype).times(rows.flatten(1))
    return _dense(product.view(basis.m, basis.k * k, columns))


def _dense(rows: Tensor) -> _Entries:
    return _entries(torch.arange(rows.shape[2]).view(1, 1, -1), rows)


@functools.lru_cache(maxsize=64)
def _small_piece(
    small: _Small, n: int, samples: int, divisor: float, dtype: torch.dtype
) -> tuple[_Piece, Tensor, Tensor]:
    """The tables, and for each row of `read` its sample and its number of sums."""
    read, write, sums, _, _ = _probe(small, n)
    read = [
        group._replace(values=group.values / divisor ** own[group.rows])
        for group, own in zip(read, sums, strict=True)
    ]
    tables = _Sparse(read, n**small.k1, samples, dtype), _Sparse(
        write, n**small.k2, samples, dtype
    )
    each = torch.arange(samples, device="cpu")
    sample = torch.cat([each.repeat_interleave(len(own)) for own in sums])
    powers = torch.cat([own.repeat(samples) for own in sums]).to(dtype)
    return _Piece(*tables), sample[:, None], powers[:, None]
