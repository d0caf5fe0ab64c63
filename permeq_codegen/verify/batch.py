"""Samples to test on, in one form whatever a file's storage and layout.

Every tensor is [samples, its index sets, channels], padded.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core import Signature, TensorSpec

Tensors = dict[TensorSpec, Tensor]
_STORED_SHARE = 0.6


@dataclass(frozen=True)
class Case:
    """How to build and call a layer."""

    n: int
    aggregation: str = "mean"
    reference_n: int | None = None
    batch: tuple[int, ...] = (3,)
    channels: tuple[int, int] = (2, 3)
    bias: bool = True
    masked: bool = False
    out_cells: bool = False  # whether a sparse output has other cells than its input
    narrow_factor: bool = False  # whether a product's last factor has one channel
    dtype: torch.dtype = torch.float64

    # Neighbouring sets and tensors get unlike numbers, so that mixing them up shows.
    def sizes(self, signature: Signature) -> dict[str, int]:
        return {s: self.n + i % 2 * (self.n > 2) for i, s in enumerate(signature.sets)}

    def references(self, signature: Signature) -> dict[str, int]:
        size = self.reference_n
        return {name: size + i for i, name in enumerate(signature.sets) if size}

    def widths(self, signature: Signature) -> list[dict[TensorSpec, int]]:
        """The channels of the inputs, and of the outputs."""
        sides = zip((signature.inputs, signature.outputs), self.channels, strict=True)
        reads, writes = (
            {x: c + i % 2 for i, x in enumerate(side)} for side, c in sides
        )
        for product in signature.products:
            reads |= dict.fromkeys(product.factors, self.channels[0])
        if self.narrow_factor:
            reads[signature.products[0].factors[-1]] = 1
        return [reads, writes]

    def __str__(self) -> str:
        parts = [f"n={self.n}", f"aggregation={self.aggregation!r}"]
        usual = Case(self.n, self.aggregation, batch=self.batch)
        parts += [f"{k}={v}" for k, v in vars(self).items() if v != getattr(usual, k)]
        return ", ".join(parts)


@dataclass(frozen=True)
class Batch:
    """`real` is each set's mask. `reads` and `writes` mark the cells that exist."""

    shape: tuple[int, ...]
    masked: bool
    real: dict[str, Tensor]
    x: Tensors
    reads: Tensors
    writes: Tensors

    @classmethod
    def random(
        cls, signature: Signature, case: Case, sparse: bool, symmetric: bool
    ) -> "Batch":
        samples, sizes = torch.Size(case.batch).numel(), case.sizes(signature)
        real = {
            name: _mask(samples, size, turn) | (not case.masked)
            for turn, (name, size) in enumerate(sizes.items())
        }

        def cells(tensor: TensorSpec, symmetric: bool) -> Tensor:
            found = torch.ones(samples, *[sizes[s] for s in tensor.sets], 1).bool()
            for axis, name in enumerate(tensor.sets, 1):
                found.movedim(axis, 1)[~real[name]] = False
            if sparse and tensor.order > 1:
                noise = torch.randint(100, found.shape, dtype=torch.float64)
                noise = symmetrised(noise, tensor) if symmetric else noise
                found &= noise < 100 * _STORED_SHARE + 1e-6  # so that no mean is a tie
            return found[..., 0]

        reads = {tensor: cells(tensor, symmetric) for tensor in signature.inputs}
        writes = {
            y: reads[y] if y in reads and not case.out_cells else cells(y, False)
            for y in signature.outputs
        }
        widths = case.widths(signature)[0]
        x = {
            t: torch.randn(*reads[t].shape, widths[t], dtype=case.dtype) for t in reads
        }
        return cls(case.batch, case.masked, real, x, reads, writes)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: mask.shape[1] for name, mask in self.real.items()}

    def picked(self, samples: slice, entities: Mapping[str, Tensor]) -> "Batch":
        """Some of the samples, with these entities in this order."""
        masks = {TensorSpec(name, (name,)): mask for name, mask in self.real.items()}
        masks, x, reads, writes = (
            picked(tensors, samples, entities)
            for tensors in (masks, self.x, self.reads, self.writes)
        )
        real = {tensor.name: mask for tensor, mask in masks.items()}
        shape = (len(next(iter(x.values()))),)
        return replace(self, shape=shape, real=real, x=x, reads=reads, writes=writes)


def picked(tensors: Tensors, samples: slice, entities: Mapping[str, Tensor]) -> Tensors:
    found = {}
    for tensor, values in tensors.items():
        found[tensor] = values[samples]
        for axis, name in enumerate(tensor.sets, 1):
            if name in entities:
                found[tensor] = found[tensor].index_select(axis, entities[name])
    return found


def symmetrised(x: Tensor, tensor: TensorSpec) -> Tensor:
    """The mean of `x` over all orders of the axes of each index set."""
    for last, name in enumerate(tensor.sets, 1):
        axes = [axis for axis in range(1, last + 1) if tensor.sets[axis - 1] == name]
        x = torch.stack([x.transpose(axis, last) for axis in axes]).mean(0)
    return x


def _mask(samples: int, n: int, turn: int) -> Tensor:
    """The first sample has a gap. The rest cycle: full, the last entity only, empty."""
    place = torch.arange(n)
    kinds = torch.stack([place >= 0, place == n - 1, place < 0, place != 1])
    return kinds[[3, *((turn + i) % 3 for i in range(samples - 1))]]
