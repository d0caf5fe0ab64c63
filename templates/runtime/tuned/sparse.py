"""Multiplies between two sparse matrices, which move and sum all the cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_SPARSE_CELLS = 2**12  # at a time, in whole samples; no table covers more


class _Entries(NamedTuple):
    """The nonzero entries of m * k rows. Their results form a matrix, k to a row."""

    m: int
    k: int
    rows: Tensor
    columns: Tensor
    values: Tensor


def _entries(columns: Tensor, values: Tensor) -> _Entries:
    """From tensors that broadcast to [m, k, the terms of a row]."""
    shape = [
        a if b == 1 else b for a, b in zip(columns.shape, values.shape, strict=True)
    ]
    columns, values = (t.expand(shape).flatten(0, 1) for t in (columns, values))
    nonzero = (values.abs() > 1e-12).nonzero(as_tuple=True)
    return _Entries(shape[0], shape[1], nonzero[0], columns[nonzero], values[nonzero])


class _Sparse:
    """Groups of entries one below the other, each repeated for every sample."""

    def __init__(
        self, groups: list[_Entries], columns: int, samples: int, dtype: torch.dtype
    ) -> None:
        self.shapes = [(samples * group.m, group.k) for group in groups]
        self.sizes, self.columns = [m * k for m, k in self.shapes], samples * columns
        sample, parts = torch.arange(samples, device="cpu")[:, None], []
        for i, (m, k, row, column, value) in enumerate(groups):
            row = sum(self.sizes[:i]) + m * k * sample + row
            parts.append((row, columns * sample + column, value.expand(samples, -1)))
        row, column, value = (
            torch.cat(p, 1).flatten() for p in zip(*parts, strict=True)
        )
        self.by_row = _bags(row, column, value.to(dtype), sum(self.sizes))
        self.by_column = _bags(column, row, value.to(dtype), self.columns)

    def times(self, x: Tensor, transposed: bool = False) -> Tensor:
        terms, starts, values = self.by_column if transposed else self.by_row
        x = x.detach()  # or embedding_bag would prepare for its own backward pass
        return torch.embedding_bag(x, terms, starts, per_sample_weights=values)[0]

    def matrices(self, rows: Tensor) -> list[Tensor]:
        """A view of each group's rows."""
        parts = zip(rows.split_with_sizes(self.sizes), self.shapes, strict=True)
        return [part.view(m, k * rows.shape[1]) for part, (m, k) in parts]


def _bags(bag: Tensor, term: Tensor, value: Tensor, count: int) -> tuple[Tensor, ...]:
    order, lengths = bag.argsort(stable=True), bag.bincount(minlength=count)
    return term[order].int(), (lengths.cumsum(0) - lengths).int(), value[order]


class _Piece(NamedTuple):
    """The tables for a few samples."""

    read: _Sparse  # from the cells of x to the operands
    write: _Sparse  # its transpose leads from the products and any biases to y
    scale: Tensor | None = None  # for each row of `read`

    def scaled(self, rows: Tensor) -> Tensor:
        return rows if self.scale is None else rows.mul_(self.scale)


def _batches(samples: int, cells: int) -> list[range]:
    step = max(1, _SPARSE_CELLS // cells)
    return [range(samples)[start : start + step] for start in range(0, samples, step)]


def _sparse_mix(
    pieces: list[_Piece], order: _Sparse, x: Tensor, weight: Tensor, *bias: Tensor
) -> Tensor:
    """A row for each cell of y. `order` leads from the weight to the matrices."""
    matrices = order.matrices(order.times(weight.flatten(0, -2)))
    width = matrices[0].shape[1] // pieces[0].write.shapes[0][1]

    def mix(piece: _Piece, x: Tensor) -> Tensor:
        operands = piece.read.matrices(piece.scaled(piece.read.times(x)))
        rows = x.new_empty(sum(piece.write.sizes), width)
        outs = piece.write.matrices(rows)
        for operand, matrix, out in zip(operands, matrices, outs, strict=False):
            torch.mm(operand, matrix, out=out)
        if bias:
            outs[-1].copy_(bias[0].flatten())
        return piece.write.times(rows, transposed=True)

    xs = _cut(x, [piece.read.columns for piece in pieces])
    return _joined(map(mix, pieces, xs), [piece.write.columns for piece in pieces])


def _sparse_unmix(
    pieces: list[_Piece],
    order: _Sparse,
    x: Tensor,
    weight: Tensor,
    dy: Tensor,
    need_dx: bool,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The adjoint: dx if it is needed, dweight, and each piece's gradient of a bias."""
    w = order.times(weight.flatten(0, -2))
    dw, dbias = torch.zeros_like(w), list[Tensor]()
    matrices = order.matrices(w), order.matrices(dw)

    def unmix(piece: _Piece, x: Tensor, dy: Tensor) -> Tensor:
        rows = piece.scaled(piece.read.times(x))  # cheaper to redo than to keep
        operands = piece.read.matrices(rows)  # each is overwritten by its gradient
        grads = piece.write.matrices(piece.write.times(dy))
        for operand, grad, matrix, total in zip(
            operands, grads, *matrices, strict=False
        ):
            total.addmm_(operand.T, grad)
            if need_dx:
                torch.mm(grad, matrix.T, out=operand)
        dbias.extend(grad.sum(0) for grad in grads[len(operands) :])
        return (
            piece.read.times(piece.scaled(rows), transposed=True)
            if need_dx
            else x[:, :0]
        )

    sizes = [piece.read.columns for piece in pieces]
    dys = _cut(dy, [piece.write.columns for piece in pieces])
    dx = _joined(map(unmix, pieces, _cut(x, sizes), dys), sizes)
    dweight = order.times(dw, transposed=True).view_as(weight)
    return dx.view_as(x) if need_dx else x, dweight, dbias


def _cut(x: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return x.reshape(-1, x.shape[-1]).split_with_sizes(sizes)


def _joined(pieces: Iterator[Tensor], sizes: Sequence[int]) -> Tensor:
    """torch.cat, holding one piece at a time."""
    piece = next(pieces)
    if len(sizes) == 1:
        return piece
    whole = piece.new_empty(sum(sizes), piece.shape[1])
    first, *others = whole.split_with_sizes(sizes)
    first.copy_(piece)
    del piece
    for out in others:
        out.copy_(next(pieces))
    return whole
