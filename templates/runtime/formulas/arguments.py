"""A formula's dtype, and its arguments that are not operands with axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _condition(name: str, where: Tensor) -> Tensor:
    """A `where` tensor, with one channel."""
    if not (isinstance(where, Tensor) and where.dtype == torch.bool):
        found = getattr(where, "dtype", type(where).__name__)
        raise ValueError(f"{name} must be a boolean tensor, got {found}")
    return where[..., None]


def _common_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    """Integers and booleans count in int64."""
    inexact = {x.dtype for x in tensors if x.is_floating_point() or x.is_complex()}
    return functools.reduce(torch.promote_types, inexact or [torch.long])


def _are_whole(*values: Tensor | float) -> bool:
    """Whether integers stay integers beside these."""
    return all(
        not x.is_floating_point() if torch.is_tensor(x) else x % 1 == 0 for x in values
    )


def _for_all_samples(name: str, value: Any, batch: Any, like: Any) -> Any:
    """A number or [channels], as [*batch, channels]. It is not rounded to half."""
    dtype = torch.float32 if like.dtype.itemsize == 2 else like.dtype
    x = (torch.ones(1, dtype=dtype, device=like.device) * value).to(dtype)
    if x.dim() > 1:
        raise ValueError(f"{name} must be a number or [channels], got {[*x.shape]}")
    return x.expand(*batch, -1)


def _or_empty(y: Tensor, count: Tensor, empty: float) -> Tensor:
    return y.masked_fill(count == 0, empty)
