"""Running the kernels in place of `_schedule`, wherever they apply."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..tuned.eager import _in_dispatch_mode, _is_plain_eager
from ..tuned.stand_in import _flat, _keys, _nested, _Passes, _Tensors
from .calls import _Batch, _derivatives, _Entry, _entry, _Operands, _sums, _values
from .operators import _operator, _suit_operators

_Outputs = TypeVar("_Outputs")  # a tensor or a dict of them, as the biases are


class _Native:
    """Is called as `schedule` is. A bare tensor has the name "".

    `inputs` and `outputs` give each tensor's index sets, and `weights` each weight's
    input and output, all in the order in which `source` declares them.
    """

    def __init__(
        self,
        schedule: Callable[..., Any],
        source: str,
        sets: list[str],
        inputs: dict[str, list[str]],
        outputs: dict[str, list[str]],
        weights: dict[str, tuple[str, str]],
    ) -> None:
        self.schedule, self.source, self.sets = schedule, source, sets
        self.inputs, self.outputs, self.weights = inputs, outputs, weights
        self.names = inputs, weights, outputs
        self.keys = [None if "" in own else list(own) for own in self.names]
        self.entries: dict[tuple[Any, ...], Any] = {}
        self.counts = [len(own) for own in self.names]
        self.operator = _operator(source, self.counts, self.entry)

    def entry(self, dtype: torch.dtype, *channels: int) -> _Entry | None:
        if (dtype, *channels) not in self.entries:
            self.entries[dtype, *channels] = _entry(self.source, dtype, channels)
        found: _Entry | None = self.entries[dtype, *channels]
        return found

    def builds(self, dtype: torch.dtype, *channels: int) -> bool:
        return self.entry(dtype, *channels) is not None

    # As torch.compiler.assume_constant_result does, but without importing the compiler.
    vars(builds)["_dynamo_marked_constant"] = True

    def would_run(self, layer: Any, x: _Tensors) -> bool:
        tensors = [*_listed(x, self.inputs), *layer.parameters()]
        if layer.aggregation == "max" or not _suit_kernels(tensors):
            return False
        channels = _listed(layer.in_channels, self.inputs)
        channels += _listed(layer.out_channels, self.outputs)
        return not _in_dispatch_mode() and self.builds(tensors[0].dtype, *channels)

    def __call__(
        self, x: _Tensors, weight: _Tensors, bias: _Outputs, n: Any, *growth: Tensor
    ) -> _Outputs:
        y: _Outputs
        tensors = [*_listed(x, self.inputs), *_listed(weight, self.weights)]
        tensors += [*_listed(bias, self.outputs), *growth]
        given, batch = _Operands.of(tensors, self.counts), None
        if _suit_kernels(tensors) and self._fit(given):
            batch = self.batch(tensors[0], n)
        kind: tuple[Any, ...] = (tensors[0].dtype,)
        kind += () if batch is None else tuple(given.channels())
        if batch is None or not self.builds(*kind):
            y = self.schedule(x, weight, bias, n, *growth)
            return y
        if torch.compiler.is_compiling():
            ys = self._in_graph(tensors, batch)
        elif torch.is_grad_enabled() or _in_dispatch_mode():
            trained = any(tensor.requires_grad for tensor in given.weight)
            passes = _Kernels(self, self.entries[kind], batch, given.bias, trained)
            keys = self.keys + [None] * len(growth)
            apply: Callable[..., Any] = _Passes.apply
            ys = apply(passes, n, keys, [], *(own.contiguous() for own in tensors))
        else:
            ys = _values(self.entries[kind], batch, _contiguous(*given))
        [y] = _nested(ys, self.keys[2:])
        return y

    def _in_graph(self, tensors: list[Tensor], batch: _Batch) -> list[Tensor]:
        samples, extents, places, divisors, cells = batch
        rows = [math.prod(own) for own in cells]
        ys = self.operator(tensors, places, samples, extents, divisors, rows)
        return [y.view(*own, y.shape[-1]) for y, own in zip(ys, cells, strict=True)]

    def _fit(self, given: _Operands) -> bool:
        """If not, the schedule raises PyTorch's own error."""
        ins = dict(zip(self.inputs, given.x, strict=True))
        outs = dict(zip(self.outputs, given.bias, strict=True))
        return all(
            weight.shape[1:] == (ins[x].shape[-1], outs[y].shape[-1])
            for (x, y), weight in zip(self.weights.values(), given.weight, strict=True)
        )

    def batch(self, x: Tensor, n: Any) -> _Batch | None:
        """None where the kernels do not apply."""
        sets = _listed(n, self.sets)
        masks = [own.mask for own in sets if own.mask is not None]
        if any(own.aggregation == "max" for own in sets) or not _are_plain(masks):
            return None
        leading = x.shape[: -1 - len(next(iter(self.inputs.values())))]
        size = {name: own.size for name, own in zip(self.sets, sets, strict=True)}
        return _Batch(
            math.prod(leading),
            list(size.values()),
            [_copy(own.mask, [*leading, own.size]) for own in sets],
            [_divisor(own.aggregation, own.reference_n) for own in sets],
            [[*leading, *(size[name] for name in y)] for y in self.outputs.values()],
        )


class _PackedNative(_Native):
    def batch(self, x: Tensor, n: Any) -> _Batch | None:
        sizes = [n.indices.sizes[name] for name in self.sets]
        if n.aggregation == "max" or not _are_plain(sizes):
            return None
        samples, *rows = [n.indices.count(y) for y in ([], *self.outputs.values())]
        return _Batch(
            samples,
            [0] * len(sizes),
            [own.contiguous() for own in sizes],
            [_divisor(n.aggregation, n.reference_n.get(name)) for name in self.sets],
            [[count] for count in rows],
        )


class _Kernels(NamedTuple):
    """One call's passes, as `_Passes` runs them."""

    native: _Native
    entry: _Entry
    batch: _Batch
    bias: Sequence[Tensor]
    trained: bool

    def schedule(self, *arguments: Any) -> Any:
        return self.native.schedule(*arguments)

    def reduce(self, x: _Tensors, n: Any) -> tuple[_Tensors, list[Tensor]]:
        return x, [_sums(self.entry, self.batch, _flat([x]), self.native.counts[1])]

    def forward(
        self,
        x: _Tensors,
        kept: list[Tensor],
        weight: _Tensors,
        bias: _Tensors,
        n: Any,
        *growth: Tensor,
    ) -> Any:
        given = _Operands(_flat([x]), _flat([weight]), _flat([bias]), growth)
        return _nested(_values(self.entry, self.batch, given, *kept), _keys([bias]))[0]

    def backward(
        self,
        dy: _Tensors,
        need_dx: bool,
        x: _Tensors,
        kept: list[Tensor],
        weight: _Tensors,
        n: Any,
        *growth: Tensor,
    ) -> list[Any]:
        # A hook on saved tensors may have changed their strides.
        given = _contiguous(_flat([x]), _flat([weight]), self.bias, growth)
        wanted, sums = (need_dx, self.trained), kept[0].contiguous()
        found: Any = _derivatives(
            self.entry, self.batch, given, _flat([dy]), wanted, sums
        )
        return _nested(found, _keys([x, weight, dy, *growth]))


def _contiguous(*sides: Sequence[Tensor]) -> _Operands:
    return _Operands(*([tensor.contiguous() for tensor in side] for side in sides))


def _copy(place: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    """The backward pass needs a mask as it is now, whatever becomes of it."""
    return None if place is None else place.new_empty(shape).copy_(place)


def _listed(values: Any, names: Iterable[str]) -> list[Any]:
    """The values of a mapping in this order, or a bare one for each name."""
    return [values[name] if isinstance(values, Mapping) else values for name in names]


def _suit_kernels(tensors: Sequence[Tensor]) -> bool:
    first = tensors[0]
    if not all(own.is_cpu and own.dtype == first.dtype for own in tensors):
        return False
    if torch.compiler.is_compiling():
        return _suit_operators(tensors)
    if _in_dispatch_mode() and type(first.new_empty(0)) is not Tensor:
        return False  # fake tensors have no memory to write to
    return _is_plain_eager(*(own for own in tensors if own.numel()))


def _are_plain(places: Iterable[Tensor]) -> bool:
    return all(type(place) is Tensor and place.is_cpu for place in places)


def _divisor(aggregation: str, reference_n: float | None) -> float:
    return 0.0 if aggregation == "mean" else float(reference_n or 1)
