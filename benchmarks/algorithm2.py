"""Algorithm 2 written fairly: shared sums, and a choice of stacking axis."""

from typing import Any

import torch
from torch import Tensor, nn

from permeq_codegen import load
from permeq_codegen.core import Op, Pattern, all_ops
from permeq_codegen.program.tree import link_tree


class Algorithm2(nn.Module):
    """Computes what `layer` does without its biases, from the stack of all ops."""

    def __init__(self, layer: Any, stack_first: bool) -> None:
        super().__init__()
        self.k1, self.stack_first = layer.k1, stack_first
        self.weight: Tensor = layer.weight
        self.ops = all_ops(layer.k1, layer.k2)
        self.links = link_tree(op.input_pattern for op in self.ops)
        # What is left of an op after its sums is an op with input order kappa.
        files = [load(kappa, layer.k2) for kappa in range(min(layer.k1, layer.k2) + 1)]
        self.spread = [
            files[op.kappa].OPS[Op.of(op.input_pattern.kept, op.outputs).name]
            for op in self.ops
        ]

    def forward(self, x: Tensor) -> Tensor:
        reduced = {Pattern.whole(tuple(range(self.k1))): x}
        for link in self.links:
            large, dims = reduced[link.large], [1 + axis for axis in link.axes]
            if link.kind == "sum":
                reduced[link.small] = large.mean(dims)
            else:
                reduced[link.small] = large.diagonal(0, *dims).movedim(-1, dims[0])
        ops = [
            spread(reduced[op.input_pattern], **({} if op.kappa else {"n": x.shape[1]}))
            for op, spread in zip(self.ops, self.spread, strict=True)
        ]
        if not self.stack_first:
            return torch.cat(ops, -1) @ self.weight.flatten(0, 1)
        y = torch.bmm(torch.stack(ops).flatten(1, -2), self.weight).sum(0)
        return y.view(*ops[0].shape[:-1], -1)
