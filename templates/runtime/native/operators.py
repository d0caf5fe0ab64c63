"""The kernels as operators of torch.library, which torch.compile keeps in its graph.

Eager mode does without them: their dispatch takes longer than a small layer.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..tuned.eager import _in_transform
from .build import _digest
from .calls import _Batch, _derivatives, _Entry, _Operands, _values

# Without a way to tell the two apart, torch.compile gets `_schedule` as export does.
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: True)
_SCHEMA = (
    "(Tensor[] tensors, Tensor?[] places, SymInt samples, SymInt[] extents, "
    "float[] divisors, SymInt[] rows{}) -> Tensor[]"
)


def _suit_operators(tensors: Sequence[Tensor]) -> bool:
    if not torch.compiler.is_dynamo_compiling() or _is_exporting() or _in_transform():
        return False
    if torch.is_autocast_enabled("cpu"):
        return False
    unpack: Callable[..., Any] = torch.autograd.forward_ad.unpack_dual
    return tensors[0].dtype in (torch.float32, torch.float64) and all(
        type(tensor) in (Tensor, nn.Parameter) and unpack(tensor).tangent is None
        for tensor in tensors
    )


def _operator(
    source: str, counts: Sequence[int], entry: Callable[..., _Entry | None]
) -> Callable[..., list[Tensor]]:
    """It takes the operands in one list, and gives each output as [rows, channels]."""

    def unpacked(tensors: list[Tensor], *shape: Any) -> tuple[Any, _Batch, _Operands]:
        places, samples, extents, divisors, rows = shape
        places = [None if own is None else own.contiguous() for own in places]
        given = _Operands.of([tensor.contiguous() for tensor in tensors], counts)
        batch = _Batch(samples, extents, places, divisors, [[own] for own in rows])
        return entry(tensors[0].dtype, *given.channels()), batch, given

    def values(*arguments: Any) -> list[Tensor]:
        return _values(*unpacked(*arguments))

    def value_shapes(tensors: list[Tensor], *shape: Any) -> list[Tensor]:
        pairs = zip(shape[-1], _Operands.of(tensors, counts).bias, strict=True)
        return [bias.new_empty(rows, bias.shape[-1]) for rows, bias in pairs]

    def derivatives(*arguments: Any) -> list[Tensor]:
        *call, dys, wanted = arguments
        found = _derivatives(*unpacked(*call), [dy.contiguous() for dy in dys], wanted)
        return [dys[0].new_empty(0) if own is None else own for own in found]

    def derivative_shapes(tensors: list[Tensor], *more: Any) -> list[Tensor]:
        found = _Operands.of(tensors, counts).gradients(more[-1])
        return [tensors[0].new_empty(0) if own is None else own for own in found]

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors, places, *ctx.shape = inputs
        ctx.save_for_backward(*tensors, *places)
        ctx.needed = [tensor.requires_grad for tensor in tensors]

    def differentiate(ctx: Any, dys: list[Tensor]) -> tuple[Any, ...]:
        saved, count = list(ctx.saved_tensors), len(ctx.needed)
        wanted = [any(side) for side in _Operands.of(ctx.needed, counts)[:2]]
        found = backward(saved[:count], saved[count:], *ctx.shape, dys, wanted)
        pairs = zip(found, ctx.needed, strict=True)
        others = ctx.needs_input_grad[1:]
        return [own if needed else None for own, needed in pairs], *(
            [None] * len(own) if isinstance(own, list) else None for own in others
        )

    def define(suffix: str, run: Any, shapes: Any, more: str = "") -> Any:
        operator = torch.library.custom_op(
            f"permeq::{name}{suffix}", run, mutates_args=(), schema=_SCHEMA.format(more)
        )
        operator.register_fake(shapes)
        return operator

    name = f"layer_{_digest(source.encode())}"
    while hasattr(torch.ops.permeq, name):  # another file has the same kernels
        name = f"layer_{_digest(name.encode())}"
    more = ", Tensor[] dys, bool[] wanted"
    backward = define("_backward", derivatives, derivative_shapes, more)
    forward = define("", values, value_shapes)
    forward.register_autograd(differentiate, setup_context=remember)
    operator: Callable[..., list[Tensor]] = forward
    return operator
