"""One multiply for the ops that differ only in how they pair their kappa axes."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .fourier import _fourier_mix

_PIECE = 2**18  # elements that a CPU works on at a time, to stay in its cache
_FOURIER_FROM = 2**22  # multiplications; with fewer, the calls cost more than they save
_FOURIER_WIDTH = 48  # channels from which halving the multiplies repays the transforms


def _mix_paired(x: Tensor, weight: Tensor, kappa: int) -> Tensor:
    """The targets side by side, from weights by target, pairing and channel of x."""
    samples, w = _paired_shapes(x, weight, kappa)
    if _fourier_is_faster(samples, w):
        return _fourier_mix(samples, w).forward(x).view(*x.shape[:-1], -1)
    matrix = w.permute(1, 2, 0, 3).reshape(-1, len(w) * w.shape[3])
    y = x.new_empty(*samples.shape[:-1], matrix.shape[1])
    for out, *views in _pieces(y, *_paired(samples, inverse=False)):
        torch.mm(torch.cat(views, -1).flatten(0, -2), matrix, out=out.flatten(0, -2))
    return y.view(*x.shape[:-1], -1)


def _unmix_paired(
    x: Tensor,
    weight: Tensor,
    kappa: int,
    dy: Tensor,
    dweight: Tensor,
    need_dx: bool,
) -> Tensor:
    """The adjoint of `_mix_paired`: fills `dweight`, and returns dx if it is needed."""
    samples, w = _paired_shapes(x, weight, kappa)
    dy, dw = dy.reshape(*samples.shape[:-1], -1), dweight.view_as(w)
    if _fourier_is_faster(samples, w):
        dx, total, _ = _fourier_mix(samples, w).backward(x, dy, need_dx)
        dw.copy_(total)
        return dx
    matrix = w.permute(1, 0, 3, 2).reshape(-1, x.shape[-1])
    dx = x.new_empty(samples.shape) if need_dx else samples
    total = x.new_zeros(matrix.T.shape)
    for piece, out, *views in _pieces(samples, dx, *_paired(dy, inverse=True)):
        rows = torch.cat(views, -1).flatten(0, -2)
        total.addmm_(piece.flatten(0, -2).T, rows)
        if need_dx:
            torch.mm(rows, matrix, out=out.flatten(0, -2))
    dw = dw.permute(2, 1, 0, 3)
    dw.copy_(total.view_as(dw))
    return dx.view_as(x)


def _paired_shapes(x: Tensor, weight: Tensor, kappa: int) -> tuple[Tensor, Tensor]:
    """x with one batch axis, and the weights as [target, pairing, in, out]."""
    w = weight.view(-1, math.factorial(kappa), x.shape[-1], weight.shape[-1])
    return x.reshape(-1, *x.shape[-1 - kappa :]), w


def _fourier_is_faster(x: Tensor, w: Tensor) -> bool:
    targets, pairings, c, d = w.shape
    wide = pairings > 2 or c * targets * d >= _FOURIER_WIDTH**2
    cells = x.numel() // c  # with few, transforming the weights is most of the work
    return x.is_cpu and wide and cells >= 64 and cells * w.numel() >= _FOURIER_FROM


def _paired(x: Tensor, inverse: bool) -> list[Tensor]:
    """Views of x under each pairing, or under the inverse of each."""
    axes = tuple(range(1, x.dim() - 1))
    orders = itertools.permutations(axes)
    return [x.movedim(axes, p) if inverse else x.movedim(p, axes) for p in orders]


def _pieces(*tensors: Tensor) -> list[Sequence[Tensor]]:
    """Matching parts of tensors [samples, n, ...]. Other devices get longer ones."""
    x = tensors[0]
    count = max(x.numel(), tensors[-1].numel()) // (_PIECE if x.is_cpu else _PIECE << 8)
    if count < 2:
        return [tensors]
    runs = zip(*(t.chunk(count) for t in tensors), strict=True)
    if count < 2 * len(x):
        return list(runs)
    slabs = ([t.chunk(count // len(x), 1) for t in run] for run in runs)
    return [piece for slab in slabs for piece in zip(*slab, strict=True)]
