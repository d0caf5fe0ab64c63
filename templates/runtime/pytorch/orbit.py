"""The weights of orbit ops, as those of the ops whose letters range freely."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ..common.orbit import _Merges, _Polynomials


class _BasisChange(_Merges):
    def __init__(self, *tables: Any) -> None:
        super().__init__(*tables)
        self.on_device: dict[torch.device, list[Tensor]] = {}

    def __call__(self, weight: Tensor, powers: _Powers | None = None) -> Tensor:
        """The weights of the free ops that have the same effect."""

        def add(total: Tensor, rows: Tensor, terms: Tensor) -> Tensor:
            index = rows.view(-1, *[1] * (terms.dim() - 1)).expand_as(terms)
            return total.scatter_add(0, index, terms)

        (places,), *rows = self._indices(weight.device)
        free = add(weight.new_zeros(self.size, *weight.shape[1:]), places, weight)
        for (lost, _), (sources, targets) in zip(self.steps, rows, strict=True):
            terms = -free.index_select(0, sources)
            if lost and powers:
                terms = powers.divide(terms, lost)
            free = add(free, targets, terms)
        return free

    def _indices(self, device: torch.device) -> list[Tensor]:
        """Kept for each device. They are no buffers, which `to_empty` would wipe."""
        if torch.compiler.is_compiling():
            return [torch.tensor(rows, device=device) for rows in self.rows]
        if device not in self.on_device:
            with torch.inference_mode(False):
                tensors = [torch.tensor(rows, device=device) for rows in self.rows]
            if type(tensors[0]) is not Tensor:  # a tracer's, of no use afterwards
                return tensors
            self.on_device[device] = tensors
        return self.on_device[device]


class _Powers(_Polynomials):
    roll, split = staticmethod(torch.roll), staticmethod(torch.chunk)

    def pad(self, x: Tensor, count: int) -> Tensor:
        return nn.functional.pad(x, (0, count))
