"""A contraction as an operator of torch.library, which torch.compile does not enter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .adjoints import _adjoints, _Compute, _Contraction, _needed_factors


class _ContractionOperator:
    """Is called as `compute` is, and has derivatives of every order."""

    schema = (
        "(Tensor[] factors, str equation, int target, SymInt[] channels, "
        "SymInt[] rows, Tensor[] layout) -> Tensor"
    )

    def __init__(self, compute: _Compute) -> None:
        def run(factors: list[Tensor], *fields: Any) -> Tensor:
            return compute(_Contraction(*fields), factors).contiguous()

        def result_like(factors: list[Tensor], *fields: Any) -> Tensor:
            _, target, channels, rows, _ = fields
            return factors[0].new_empty(rows[target], channels[target])

        def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            factors, *ctx.fields, layout = inputs
            ctx.save_for_backward(*_needed_factors(ctx, factors), *layout)
            ctx.count = len(factors)

        def differentiate(ctx: Any, dy: Tensor | None) -> tuple[Any, ...]:
            saved = list(ctx.saved_tensors)
            contraction = _Contraction._make([*ctx.fields, saved[ctx.count :]])
            grads = _adjoints(self, contraction, saved[: ctx.count], dy, ctx.wanted)
            return grads, *[None] * len(ctx.fields), [None] * len(contraction.layout)

        self.compute, name = compute, compute.__name__.strip("_")
        defined = vars(torch)["ops"].permeq  # cloudpickle fails on a plain torch.ops
        while hasattr(defined, name):  # another file has taken it
            name += "x"
        self.operator: Any = torch.library.custom_op(
            f"permeq::{name}", run, mutates_args=(), schema=self.schema
        )
        self.operator.register_fake(result_like)
        self.operator.register_autograd(differentiate, setup_context=remember)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ContractionOperator, (self.compute,)

    def __call__(self, contraction: _Contraction, factors: Sequence[Tensor]) -> Tensor:
        y: Tensor = self.operator(list(factors), *contraction)
        return y
