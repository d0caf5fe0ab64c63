"""A product's contraction, which is a formula: its dtype, its shape and its divisor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..packing.indices import _is_tracing
from ..pytorch.entities import _IndexSet
from .arguments import _common_dtype
from .function import _Formula, _is_exporting


def _contract(
    product: Callable[..., Tensor],
    factors: Sequence[Tensor],
    *cells: Any,
    divisor: Tensor | float | None = None,
) -> Tensor:
    """Half precision is divided before it is rounded."""
    dtype = _common_dtype(factors)
    y = product(*cells, *[x.to(dtype) for x in factors])
    return (y if divisor is None else y / divisor).to(dtype)


def _divisor_for(summed: Sequence[_IndexSet], order: int) -> Tensor | float:
    """What sums over these sets are divided by, in a shape that fits this order."""
    total: Tensor | float = 1.0
    for n in summed:
        like: Any = None if n.mask is None else n.mask[(..., *[None] * order)]
        total = total * n.divisor(like)
    return total


class _Contraction:
    """Runs a formula on factors that have equal channels, or 1."""

    def __init__(self, formula: Any) -> None:
        self.formula, self.plain = formula, getattr(formula, "plain", formula)
        for each in {formula, self.plain}:
            run = functools.partial(_run_batched, each)
            torch.library.impl(f"permeq::{each.name}", "Batched", run)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Sent to another process by value, its formulas have new operators there."""
        vars(self).update(state)
        _Contraction.__init__(self, self.formula)

    def has_kernels(self, x: Tensor) -> bool:
        return self.formula is not self.plain and self.formula.suited(x) is not None

    def needs_operator(self, x: Tensor) -> bool:
        """For kernels, or so that autograd keeps no wide copy of half precision."""
        kind = x.device.type
        autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(
            kind
        )
        return (
            x.itemsize == 2 or autocast or (self.has_kernels(x) and not _is_exporting())
        )


def _run_batched(formula: _Formula, x: Any, y: Any, *call: Any) -> None:
    """Under is_grads_batched=True: as under vmap, with one more axis in front."""
    y = [torch._remove_batch_dim(t, 1, 0, 0) for t in y]
    formula.run([torch._remove_batch_dim(t, 1, len(y[1]), 0) for t in x], y, *call)


class _DenseProduct(_Contraction):
    def __call__(self, *x: Tensor) -> Tensor:
        plain = self.plain
        sizes: dict[str, int] = {}
        for t, axes in zip(x, plain.axes, strict=False):
            sizes.update(zip(axes, t.shape[-1 - len(axes) : -1], strict=True))
        batch = x[0].shape[: -1 - len(plain.axes[0])]
        channels = max([t.shape[-1] for t in x])
        shape = [*batch, *[sizes[a] for a in plain.axes[-1]], channels]
        if plain.largest[1:] or self.needs_operator(x[0]):
            masks = [[*batch, sizes[a], 1] for a in plain.axes[len(x) : -1]]
            real = [x[0].new_ones(each, dtype=torch.bool) for each in masks]
            y: Tensor = self.formula(shape, 1, *x, *real)
            return y
        parts = map(plain.by_head, x, plain.axes, [1] * len(x))
        return _channels_last(plain.definition(*parts)).reshape(shape).contiguous()


def _channels_last(y: Tensor) -> Tensor:
    """[samples, heads, width, axes...] as [samples, axes..., channels]."""
    # bmm is fast only if its gradient has that order too.
    if not _is_tracing() and y.is_contiguous():
        y = y.flatten().view(y.shape)
    return y.flatten(1, 2).movedim(1, -1)
