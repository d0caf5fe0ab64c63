"""A case's tensors and layers, and one contender's step on them."""

import math
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from permeq_codegen import load
from permeq_codegen.api import import_source
from permeq_codegen.core import Signature, TensorSpec
from permeq_codegen.spec.selection import select

from .cases import Case

Tensors = Tensor | dict[str, Tensor]


@cache
def _generated_by(checkout: Path, **options: Any) -> ModuleType:
    code = f"import permeq_codegen; print(permeq_codegen.generate(**{options!r}))"
    command = [sys.executable, "-X", "utf8", "-c", code]
    source = subprocess.check_output(command, cwd=checkout, encoding="utf-8")
    return import_source(source)


@dataclass
class Contender:
    module: nn.Module
    run: Callable[[Any], Any]
    x: Any
    """A tensor, or a dict or list of them."""
    gradients: list[Tensor] = field(default_factory=list)

    def train(self) -> None:
        y = tree_leaves(self.run(self.x))
        self.gradients = self.gradients or [torch.randn_like(part) for part in y]
        inputs = [*tree_leaves(self.x), *self.module.parameters()]
        torch.autograd.grad(y, inputs, self.gradients)

    def infer(self) -> None:
        with torch.no_grad():
            self.run(self.x)


@dataclass
class Workload:
    case: Case
    device: str = "cpu"

    @cached_property
    def signature(self) -> Signature:
        return select(None, None, signature=self.case.signature).signature

    @cached_property
    def n(self) -> dict[str, int]:
        n = self.case.n
        return n if isinstance(n, dict) else dict.fromkeys(self.signature.sets, n)

    @cached_property
    def sizes(self) -> Tensors:
        """Each sample's, as a Packing takes them."""
        if isinstance(self.case.n, int):
            return torch.tensor(self.case.sample_sizes, device=self.device)
        return {s: torch.tensor([n], device=self.device) for s, n in self.n.items()}

    @cached_property
    def cells(self) -> Tensor:
        """Those of a sparse matrix: distinct, uniformly drawn and in no order."""
        assert self.case.cells
        rows, columns = (self.n[name] for name in self.signature.inputs[0].sets)
        drawn = torch.unique(torch.randint(rows * columns, [3 * self.case.cells]))
        drawn = drawn[torch.randperm(len(drawn))]
        cells = torch.stack([drawn // columns, drawn % columns])
        if self.case.undirected:
            half = cells[:, cells[0] < cells[1]][:, : self.case.cells // 2]
            cells = torch.cat([half, half.flip(0)], 1)
        return cells[:, : self.case.cells].to(self.device, copy=True)

    def random(self, *cells: int) -> Tensor:
        shape = *cells, self.case.in_channels
        return torch.randn(shape, device=self.device, requires_grad=True)

    def _input(self, tensor: TensorSpec) -> Tensor:
        if self.case.storage == "packed":
            return self.random(
                sum(n ** len(tensor.sets) for n in self.case.sample_sizes)
            )
        if self.case.cells:
            return self.random(self.case.cells)
        return self.random(self.case.batch, *(self.n[name] for name in tensor.sets))

    @cached_property
    def x(self) -> Tensors:
        tensors = {x.name: self._input(x) for x in self.signature.inputs}
        return tensors.get("", tensors)

    def linear(self) -> Contender:
        """One multiply on all the real cells: the unit of every figure."""
        module = nn.Linear(self.case.in_channels, self.case.out_channels)
        x = self.x
        if isinstance(x, dict):
            x = self.random(sum(math.prod(part.shape[:-1]) for part in x.values()))
        return Contender(module.to(self.device), module, x)

    def file(self, checkout: Path | None = None, **options: Any) -> Any:
        """As this checkout generates it, or another."""
        options = {"storage": self.case.storage, **options}
        options |= {"signature": self.case.signature, "class_name": "Layer"}
        return _generated_by(checkout, **options) if checkout else load(**options)

    def packing(self, file: Any) -> Any:
        return file.Packing(self.sizes, *[self.cells] if self.case.cells else [])

    def layer(self, **options: Any) -> nn.Module:
        settings = {"typical_n": 49} if options.get("exponents") else {}
        channels = self.case.in_channels, self.case.out_channels
        layer: nn.Module = self.file(**options).Layer(*channels, **settings)
        return layer.to(self.device)

    def ours(self, mask: Tensor | None = None, **options: Any) -> Contender:
        layer: Any = self.layer(**options)
        if options.get("native") and not layer.uses_native(self.x):
            raise SystemExit("The kernels would not run: see the warning above.")
        if self.case.storage == "dense":
            return Contender(layer, partial(layer, mask=mask), self.x)
        packing = self.packing(self.file(**options))
        return Contender(layer, partial(layer, packing=packing), self.x)

    def padded(self, **options: Any) -> Contender:
        """A dense layer on a ragged case, with a mask."""
        layer, sizes = self.layer(storage="dense", **options), self.sizes
        assert isinstance(sizes, Tensor)
        mask = torch.arange(int(sizes.max()), device=self.device) < sizes[:, None]
        order = len(self.signature.inputs[0].sets)
        x = self.random(len(mask), *[mask.shape[1]] * order)
        return Contender(layer, partial(layer, mask=mask), x)
