"""Multiplies between two sparse matrices, which move and sum all the cells."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

_SPARSE_CELLS = 2**12  # at a time, in whole samples; no table covers more
_Table = TypeVar("_Table")


class _LruCache(Generic[_Table]):
    """functools.lru_cache, which cloudpickle could not send to another process."""

    def __init__(self, make: Callable[..., _Table]) -> None:
        self.make, self.cached = make, functools.lru_cache(maxsize=64)(make)

    def __call__(self, *key: Hashable) -> _Table:
        return self.cached(*key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LruCache, (self.make,)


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
        self.sizes = [m * k for m, k in self.shapes]
        self.columns = samples * columns
        sample, parts = torch.arange(samples, device="cpu")[:, None], []
        for i, (m, k, row, column, value) in enumerate(groups):
            row = sum(self.sizes[:i]) + m * k * sample + row
            parts.append((row, columns * sample + column, value.expand(samples, -1)))
        row, column, value = (
            torch.cat(p, 1).flatten() for p in zip(*parts, strict=True)
        )
        self.by_row = _segments(row, column, value.to(dtype), sum(self.sizes))
        self.by_column = _segments(column, row, value.to(dtype), self.columns)

    def times(self, x: Tensor, transposed: bool = False) -> Tensor:
        terms, starts, values = self.by_column if transposed else self.by_row
        x = x.detach()  # or embedding_bag would prepare for its own backward pass
        return torch.embedding_bag(x, terms, starts, per_sample_weights=values)[0]

    def matrices(self, rows: Tensor) -> list[Tensor]:
        """A view of each group's rows."""
        parts = zip(rows.split_with_sizes(self.sizes), self.shapes, strict=True)
        return [part.view(m, k * rows.shape[1]) for part, (m, k) in parts]


def _segments(
    row: Tensor, term: Tensor, value: Tensor, rows: int
) -> tuple[Tensor, ...]:
    """A sparse matrix in the form that embedding_bag multiplies by."""
    order = row.argsort(stable=True)
    lengths = row.bincount(minlength=rows)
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


class _SparseMix:
    """Read, multiply and write. `order` leads from the weight to the matrices."""

    def __init__(self, pieces: list[_Piece], order: _Sparse, weight: Tensor) -> None:
        self.pieces, self.order, self.shape = pieces, order, weight.shape
        self.w = order.times(weight.view(-1, weight.shape[-1]))
        self.matrices = order.matrices(self.w)
        self.x_rows = [piece.read.columns for piece in pieces]
        self.y_rows = [piece.write.columns for piece in pieces]

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """A row for each cell of y."""

        def mix(piece: _Piece, x: Tensor) -> Tensor:
            operands = piece.read.matrices(piece.scaled(piece.read.times(x)))
            width = self.matrices[0].shape[1] // piece.write.shapes[0][1]
            rows = x.new_empty(sum(piece.write.sizes), width)
            outs = piece.write.matrices(rows)
            for i, matrix in enumerate(self.matrices):
                torch.mm(operands[i], matrix, out=outs[i])
            if bias is not None:
                outs[-1].copy_(bias.flatten())
            return piece.write.times(rows, transposed=True)

        return _joined(map(mix, self.pieces, _cut(x, self.x_rows)), self.y_rows)

    def backward(
        self, x: Tensor, dy: Tensor, need_dx: bool
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """dx if it is needed, dweight, and each piece's gradient of any bias."""
        dw, dbias = torch.zeros_like(self.w), list[Tensor]()
        totals = self.order.matrices(dw)

        def unmix(piece: _Piece, x: Tensor, dy: Tensor) -> Tensor:
            rows = piece.scaled(piece.read.times(x))  # cheaper to redo than to keep
            grads = piece.write.matrices(piece.write.times(dy))
            for i, operand in enumerate(piece.read.matrices(rows)):
                totals[i].addmm_(operand.T, grads[i])
                if need_dx:
                    torch.mm(grads[i], self.matrices[i].T, out=operand)
            dbias.extend(grad.sum(0) for grad in grads[len(totals) :])
            if not need_dx:
                return x[:, :0]
            return piece.read.times(piece.scaled(rows), transposed=True)

        parts = map(unmix, self.pieces, _cut(x, self.x_rows), _cut(dy, self.y_rows))
        dx = _joined(parts, self.x_rows)
        dweight = self.order.times(dw, transposed=True).view(self.shape)
        return dx.view(x.shape) if need_dx else x, dweight, dbias


def _cut(x: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    rows = x.reshape(-1, x.shape[-1])
    return rows.split_with_sizes(sizes) if sizes[1:] else [rows]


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
