"""One autograd.Function that runs hand-written passes in place of `_schedule`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .eager import _in_dispatch_mode, _is_plain_eager

_Tensors = Tensor | dict[str, Tensor]
_Keys = list[str] | None  # those of a dict, or None for a bare tensor


class _StandIn(NamedTuple):
    """A schedule, and passes that give its value and its gradients faster.

    schedule(x, weight, bias, n, *more) -> y
    reduce(x, n) -> x as `forward` reads it, and a list of tensors to keep
    forward(x, kept, weight, bias, n, *more) -> y
    backward(dy, need_dx, x, kept, weight, n, *more) -> dx, dweight, dbias, *dmore
    """

    schedule: Callable[..., Any]
    reduce: Callable[..., tuple[Any, list[Tensor]]]
    forward: Callable[..., Any]
    backward: Callable[..., Sequence[Any]]


class _Passes(torch.autograd.Function):
    """Higher and batched derivatives come from the schedule."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.passes, ctx.n, ctx.keys, ctx.y_keys, *tensors = inputs
        x, weight, ctx.bias, *more = _nested(tensors, ctx.keys)
        # A checkpoint needs the same tensors saved with and without a dispatch mode.
        read, kept = ctx.passes.reduce(x, ctx.n)
        ctx.save_for_backward(*_flat([x, weight, *more]), *kept)
        if watched := _in_dispatch_mode():  # which may count, trace or keep any result
            y = ctx.passes.schedule(x, weight, ctx.bias, ctx.n, *more)
        else:
            y = ctx.passes.forward(read, kept, weight, ctx.bias, ctx.n, *more)
        ctx.y_keys += _keys([y])
        # A view would refuse relu_(), and a tracer would record a detach.
        return tuple(y.clone() if watched else y.detach() for y in _flat([y]))

    @staticmethod
    def backward(ctx: Any, *dys: Tensor) -> tuple[Tensor | None, ...]:
        compiler: Any = torch.compiler
        # Compiled autograd, after an eager forward pass, must not trace these.
        gradients = (
            compiler.disable(_gradients) if compiler.is_compiling() else _gradients
        )
        return tuple(gradients(ctx, ctx.saved_tensors, dys))


def _gradients(
    ctx: Any, saved: Sequence[Tensor], dys: Sequence[Tensor]
) -> list[Tensor | None]:
    rest, needed = iter(saved), ctx.needs_input_grad[4:]
    none: list[Tensor | None] = [None] * 4  # for the arguments that are no tensors
    x, weight, *more = _nested(rest, ctx.keys[:2] + ctx.keys[3:])
    higher = torch.is_grad_enabled()
    if not higher and not _in_dispatch_mode() and _is_plain_eager(*dys):
        [dy] = _nested([dy.contiguous() for dy in dys], ctx.y_keys)
        need_dx = any(needed[: len(_flat([x]))])
        found = ctx.passes.backward(dy, need_dx, x, list(rest), weight, ctx.n, *more)
        return none + [
            value if keys is None else (value or {}).get(key)
            for value, keys in zip(found, ctx.keys, strict=True)
            for key in ([""] if keys is None else keys)
        ]
    with torch.enable_grad():
        # Views, so that x's own history in these weights is not followed.
        inputs = [t.view_as(t) for t in _flat([x, weight, ctx.bias, *more])]
        x, weight, bias, *more = _nested(inputs, ctx.keys)
        ys = _flat([ctx.passes.schedule(x, weight, bias, ctx.n, *more)])
    live = [i for i, y in enumerate(ys) if y.requires_grad]
    grads = torch.autograd.grad(
        [ys[i] for i in live],
        [t for t, need in zip(inputs, needed, strict=True) if need],
        [dys[i] for i in live],
        create_graph=higher,
        allow_unused=True,
    )
    rest = iter(grads)
    return none + [next(rest) if need else None for need in needed]


def _flat(values: Iterable[_Tensors]) -> list[Tensor]:
    return [t for v in values for t in (v.values() if isinstance(v, dict) else [v])]


def _keys(values: Iterable[_Tensors]) -> list[_Keys]:
    return [list(value) if isinstance(value, dict) else None for value in values]


def _nested(tensors: Iterable[Tensor], keys: list[_Keys]) -> list[Any]:
    """The inverse of `_flat`."""
    rest = iter(tensors)
    return [next(rest) if k is None else {key: next(rest) for key in k} for k in keys]
