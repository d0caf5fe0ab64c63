"""A batch's sizes and cells, and the index tensors that layers have asked for."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..pytorch.eager import _in_dispatch_mode, _in_transform

_MOST_ROWS = 2**31 - 1
_Axes = tuple[str, ...]  # the index set of each axis
_Value = TypeVar("_Value")


class _Indices:
    """Makes each index tensor when it is first asked for, and keeps it.

    `listed` has the cells of each sparse tensor, or None for all, by its name and
    axes. The name is "x" or "y", then ".edge" or the like if the side is named.
    """

    def __init__(
        self, sizes: dict[str, Tensor], listed: dict[tuple[str, _Axes], Tensor | None]
    ) -> None:
        self.sizes, self.listed = sizes, listed
        self.host: dict[str, list[int]] | None = None
        self.counts: dict[_Axes, int] = {}  # of the cells, by their sorted axes
        self.shaped: set[_Axes] = set()  # the counts that a trace took from shapes
        self.made: dict[Hashable, Any] = {}
        self.sorted: dict[Hashable, Any] = {}  # what is too slow to make twice
        self.is_traced = type(next(iter(sizes.values()))) is not Tensor
        self.keeps_sorted = True
        self.is_transformed = not _is_tracing() and _in_transform()

    @property
    def device(self) -> torch.device:
        return next(iter(self.sizes.values())).device

    def attach(self) -> None:
        """Let an operator, which is given tensors alone, find the index tensors."""
        are_tensors = all(isinstance(sizes, Tensor) for sizes in self.sizes.values())
        if are_tensors and (self.is_traced or not _is_tracing()):
            twin = copy.copy(self)  # on aliases, so that the sizes hold no cycle
            twin.sizes = {name: sizes.detach() for name, sizes in self.sizes.items()}
            if any("_batch_indices" in vars(sizes) for sizes in self.sizes.values()):
                # Another Packing has marked these tensors.
                self.sizes, twin.sizes = twin.sizes, self.sizes
            for sizes in self.sizes.values():
                vars(sizes)["_batch_indices"] = twin

    def for_call(self) -> _Indices:
        """Under a trace, a copy that starts without index tensors.

        Traced tensors must not outlive the trace. And were the trace to look for
        those of eager mode, torch.compile would need a graph for each answer.
        """
        if self.is_traced or not _is_tracing():
            return self
        _refuse_legacy_onnx()
        traced = _Indices(self.sizes, self.listed)
        traced.host, traced.counts, traced.sorted = self.host, self.counts, self.sorted
        traced.is_traced, traced.keeps_sorted = True, _runs_its_graph()
        return traced

    def cached(
        self, key: Hashable, make: Callable[[], _Value], sorts: bool = False
    ) -> _Value:
        """What `make` gave. If it `sorts`, compiled steps share the result too."""
        store = self.sorted if sorts else self.made
        if sorts and self.is_traced and key not in store:
            store = store if self.keeps_sorted else self.made
            key = key, torch.is_grad_enabled()  # an inference tensor cannot train
        if key not in store:
            if self.is_traced or not _in_special_mode():
                store[key] = make()
            else:
                with self._unobserved():
                    store[key] = make()
        value: _Value = store[key]
        return value

    @contextlib.contextmanager
    def _unobserved(self) -> Iterator[None]:
        """Keeps the mode of one call out of tensors that later calls will use.

        Selective checkpointing also needs a first call to run the ops of a second.
        """
        private: Any = torch
        with torch.inference_mode(False), contextlib.ExitStack() as stack:
            if _in_dispatch_mode():
                modes = private.utils._python_dispatch
                stack.enter_context(modes._disable_current_modes())
            if _in_transform() and not self.is_transformed:
                stack.enter_context(private._C._DisableFuncTorch())
            yield

    def host_sizes(self) -> dict[str, list[int]]:
        if self.host is None:
            self.host = _on_host(self.sizes)
        return self.host

    def count(self, axes: Sequence[str]) -> int:
        """The number of rows of a packed tensor."""
        if not axes:
            return next(iter(self.sizes.values())).shape[0]
        key = tuple(sorted(axes))
        if key in self.counts:
            return self.counts[key]
        return self.cached(("count", key), lambda: self._counted(key))

    def count_by_shape(self, axes: Sequence[str], rows: int, what: str) -> None:
        """In a trace, let a tensor's rows stand for the count that the sizes give.

        Were the two asserted to be equal, the graph would refuse a count of 0 or 1.
        """
        key = tuple(sorted(axes))
        if key and self.host is None and key not in self.shaped:
            is_wrong = self.per_sample(key).sum() != rows
            _assert_none(is_wrong, f"{what} must have the rows that sizes give.")
            self.counts[key] = rows
            self.shaped.add(key)
            self.made.clear()

    def _counted(self, axes: _Axes) -> int:
        if self.is_traced:
            count: int = _number(self.per_sample(axes).sum())
            _assert(count >= 0, "sizes cannot be negative.")
        elif (count := self.host_count(axes)) > _MOST_ROWS:
            raise ValueError(
                f"sizes give a packed tensor of order {len(axes)} more than "
                f"{_MOST_ROWS} cells. Use smaller batches, or --storage sparse."
            )
        return count

    def host_count(self, axes: _Axes) -> int:
        columns = [self.host_sizes()[name] for name in axes]
        return sum(map(math.prod, zip(*columns, strict=True)))

    def per_sample(self, axes: Sequence[str]) -> Tensor:
        """[samples]: the number of cells that each sample has."""
        counts = self.sizes[axes[0]]
        for name in axes[1:]:
            counts = counts * self.sizes[name]
        return counts

    def starts(self, *axes: str) -> Tensor:
        """[samples]: the row of each sample's first cell."""
        return self.cached(("starts", axes), lambda: _starts(self.per_sample(axes)))

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def mapped(self, move: Callable[[Tensor], Tensor]) -> _Indices:
        """With each tensor moved. Sorting again would cost more than the copy."""
        private: Any = torch
        tensors = self.sizes, self.listed, self.sorted
        sizes, listed, kept = private.utils._pytree.tree_map_only(Tensor, move, tensors)
        moved = _Indices(sizes, listed)
        moved.host, moved.counts, moved.sorted = self.host, self.counts, kept
        return moved


def _on_host(sizes: dict[str, Tensor]) -> dict[str, list[int]]:
    if _in_transform():  # where tolist fails in older versions of PyTorch
        return {name: list(map(int, tensor)) for name, tensor in sizes.items()}
    return {name: tensor.tolist() for name, tensor in sizes.items()}


def _in_special_mode() -> bool:
    return torch.is_inference_mode_enabled() or _in_dispatch_mode() or _in_transform()


def _is_tracing() -> bool:
    untyped: Any = torch
    return torch.compiler.is_compiling() or bool(untyped.jit.is_tracing())


def _refuse_legacy_onnx() -> None:
    untyped: Any = torch
    if untyped.jit.is_tracing() and untyped.onnx.is_in_onnx_export():
        raise RuntimeError(
            "Export packed and sparse layers with torch.onnx.export(..., dynamo=True): "
            "the legacy exporter can lose the terms of their sums."
        )


def _runs_its_graph() -> bool:
    """Whether this is torch.compile, which stores real tensors, and not an export."""
    is_exporting = getattr(torch.compiler, "is_exporting", lambda: True)
    return torch.compiler.is_dynamo_compiling() and not is_exporting()


def _outside_inference_mode() -> Any:
    """So that a Packing built for evaluation can serve training too."""
    return contextlib.nullcontext() if _is_tracing() else torch.inference_mode(False)


def _number(scalar: Tensor) -> Any:
    """A size read from the data. torch.jit.trace follows it only as a tensor."""
    untyped: Any = torch
    return scalar if untyped.jit.is_tracing() else scalar.item()


def _assert(condition: Any, fault: str) -> None:
    """Tell a tracer about such a size. The graph checks it when it runs."""
    untyped: Any = torch
    if torch.compiler.is_dynamo_compiling():
        untyped._check(condition)  # a strict export fails on a message
    elif not untyped.jit.is_tracing():
        untyped._check(condition, lambda: fault)


def _assert_none(bad: Tensor, fault: str) -> None:
    """That no element is true. A strict export would take `== 0` as given."""
    _assert(_number(bad.sum()) <= 0, fault)


def _starts(counts: Tensor) -> Tensor:
    """Where each run begins, if runs of these lengths lie end to end."""
    return counts.cumsum(0) - counts


def _tally(index: Tensor, rows: int, weights: Tensor | None = None) -> Tensor:
    """torch.bincount, without its read on the host."""
    weights = torch.ones_like(index) if weights is None else weights
    return index.new_zeros(rows).scatter_add(0, index, weights)


def _sum_rows(x: Tensor, index: Tensor, rows: int) -> Tensor:
    """[rows, channels]: the sum of the rows of x with each index.

    index_add would export as ScatterND, whose threads race in ONNX Runtime.
    """
    index = index.unsqueeze(1).expand_as(x)
    return x.new_zeros(rows, x.shape[1]).scatter_add(0, index, x)


def _unique(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct keys in order, and the rank of each key among them."""
    wide = keys.cpu() if keys.is_mps else keys  # MPS would compare them as int32
    distinct, rank = torch.unique(wide, return_inverse=True)
    return distinct.to(keys.device), rank.to(keys.device)


def _runs(counts: Tensor, total: int, first: Tensor | int = 0) -> tuple[Tensor, Tensor]:
    """For runs of these lengths: each item's run, and its place there from `first`.

    Unlike repeat_interleave, this exports to ONNX with dynamic sizes.
    """
    ends = counts.cumsum(0)
    run = _tally(ends, total + 1)[:-1].cumsum(0)
    shifts = (first - ends + counts).index_select(0, run)
    return run, torch.arange(total, device=run.device) + shifts
