"""Running kernels in place of a formula's definition."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from .arguments import _are_whole, _common_dtype
from .function import _Formula, _is_exporting, _Recomputed
from .rows import _one_of_batch


class _FormulaKernels(Protocol):
    """One formula for one target. `x` are the call's arguments, in any strides.

    Results and gradients are contiguous, of the wide dtype, and not initialised.
    """

    def suits(self, x: Tensor) -> bool:
        """Whether they serve a first operand of this device and dtype."""

    def saved_channels(self, heads: int, x: Sequence[Tensor], channels: int) -> int:
        """How many values `forward` saves at each cell of a result this wide."""

    def forward(
        self, plain: Any, heads: int, x: Sequence[Tensor], y: Tensor, saved: Tensor
    ) -> bool:
        """Fill y and `saved`. It gives False if the kernels cannot be built."""

    def backward(
        self,
        plain: Any,
        heads: int,
        x: Sequence[Tensor],
        saved: Tensor,
        dy: Tensor,
        grads: Sequence[Tensor | None],
    ) -> bool:
        """Fill the gradient of each argument that has one."""


def _would_run(suits: Callable[[Tensor], bool], operands: Any, exact: bool) -> bool:
    """Whether they suit once they are promoted. If `exact`, integers stay integers."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    dtype = _common_dtype(tensors)
    if dtype == torch.long and not (exact and _are_whole(*operands)):
        dtype = torch.get_default_dtype()
    return bool(tensors) and all(suits(x.new_empty(0, dtype=dtype)) for x in tensors)


class _Fused(_Formula):
    """The first kernels that suit give the result and its gradients.

    Other devices, exported graphs and higher derivatives get the `plain` formula.
    """

    def __init__(self, plain: _Formula, *kernels: _FormulaKernels) -> None:
        self.plain, self.kernels = plain, kernels
        super().__init__(plain.definition, *plain.axes)
        forward = _Recomputed.forward
        # Function.apply would build this on each call, which costs as much as a kernel.
        vars(forward)["__signature__"] = inspect.signature(forward)

    def suited(self, x: Tensor) -> _FormulaKernels | None:
        return next((each for each in self.kernels if each.suits(x)), None)

    def __call__(self, shape: list[int], heads: int, *x: Tensor) -> Any:
        if _is_exporting() or (kernels := self.suited(x[0])) is None:
            return self.plain(shape, heads, *x)
        saved = [*shape[:-1], kernels.saved_channels(heads, x, shape[-1])]
        return _Recomputed.apply((self.name, heads), [saved, shape], x[0], *x)[1]

    def run(self, x: list[Tensor], y: list[Tensor], heads: int, wanted: Any) -> None:
        count, kernels = len(self.plain.axes) - 1, self.suited(x[1])
        if kernels is None or len(wanted) > count:
            return self.plain.run(x, y, heads, wanted)
        if hasattr(self.plain, "sets") and y[1].dim() > 2:  # under vmap
            for at in range(len(y[1])):
                self.run(_one_of_batch(x, at), _one_of_batch(y, at), heads, wanted)
            return None
        if wanted:
            outputs = iter(y[1:])
            grads = [next(outputs) if flag else None for flag in wanted]
            is_done = kernels.backward(self.plain, heads, x[1:-1], x[0], x[-1], grads)
        else:
            is_done = kernels.forward(self.plain, heads, x[1:], y[1], y[0])
        return None if is_done else self.plain.run(x, y, heads, wanted)
