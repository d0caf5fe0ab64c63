"""Contracting two dense tensors, [*batch, axes..., channels], in plain PyTorch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _contract(
    equation: str, left: Tensor, right: Tensor, divisor: Tensor | float | None = None
) -> Tensor:
    """An einsum, channel by channel. A factor with one channel serves every channel."""
    return _with_wide_sums(_contract_pair, _terms(equation), [left, right], divisor)


def _terms(equation: str) -> tuple[str, ...]:
    """The letters of each factor, and then those of the result."""
    return tuple(equation.replace("->", ",").split(","))


def _with_wide_sums(
    contract: Callable[[Any, list[Tensor]], Tensor],
    terms: Any,
    factors: Sequence[Tensor],
    divisor: Tensor | float | None,
) -> Tensor:
    """In half precision a sum could overflow where the mean would not."""
    dtype = functools.reduce(torch.promote_types, [x.dtype for x in factors])
    wide, device = torch.promote_types(dtype, torch.float32), factors[0].device.type
    cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if cast else contextlib.nullcontext():
        y = contract(terms, [x.to(wide) for x in factors])
    y = y if divisor is None else y / divisor
    return y.to(dtype if dtype.is_floating_point else wide)


def _contract_pair(terms: Sequence[str], factors: Sequence[Tensor]) -> Tensor:
    first, second, result = terms
    pairs = list(zip(factors, terms, strict=False))
    channels = max(x.shape[-1] for x in factors)
    widest = [result, *(term for x, term in pairs if x.shape[-1] == channels)]
    if any(set(first + second) <= set(term) for term in widest):
        return _multiply_and_sum(terms, factors)  # no larger than one of the three
    # bmm is fast only where the channels come first.
    left, right = (x.movedim(-1, -1 - len(term)).contiguous() for x, term in pairs)
    y = torch.einsum(f"...{first},...{second}->...{result}", left, right)
    y = y.flatten().view(y.shape)  # so that its gradient is copied to that order too
    return y.movedim(-1 - len(result), -1).contiguous()


def _multiply_and_sum(terms: Sequence[str], factors: Sequence[Tensor]) -> Tensor:
    letters = "".join(dict.fromkeys(terms[-1] + "".join(terms)))
    pairs = zip(factors, terms, strict=False)
    y = functools.reduce(torch.mul, [_aligned(x, term, letters) for x, term in pairs])
    summed = list(range(len(terms[-1]) - len(letters) - 1, -1))
    return y.sum(summed) if summed else y


def _aligned(x: Tensor, term: str, letters: str) -> Tensor:
    """A view of x with an axis for each of `letters`, of size 1 where it has none."""
    batch = x.dim() - len(term) - 1
    axes = [batch + term.index(letter) for letter in letters if letter in term]
    x = x.permute(*range(batch), *axes, x.dim() - 1)
    for axis, letter in enumerate(letters):
        x = x if letter in term else x.unsqueeze(batch + axis)
    return x
