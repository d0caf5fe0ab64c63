"""Classifiers of every kind, freshly generated, for the tests of `permeq-gen rlc`."""

from functools import cache

import torch

from permeq_codegen.api import import_source
from permeq_codegen.outputs.rlc.spec import rlc_spec
from permeq_codegen.vendoring.header import stamped

# Name: (data, order, class)
KINDS = {
    "vector": ("vector", 0, "RLC"),
    "sphere": ("sphere", 1, "RSphereC"),
    "set": ("set", 1, "RSetC"),
    "graph": ("graph", 2, "RGraphC"),
    "order3": ("hypergraph", 3, "RHypergraphC"),
    "order4": ("hypergraph", 4, "RHypergraphC"),
}
EXCHANGEABLE = ["set", "graph", "order3", "order4"]
SIZED = ["sphere", *EXCHANGEABLE]


def order_of(kind):
    return KINDS[kind][1]


@cache
def source(kind):
    return stamped(rlc_spec(KINDS[kind][0], order=order_of(kind)))


def module(kind):
    return import_source(source(kind))


def build(kind, channels=2, *, text=None, dtype=torch.float64, **options):
    """A seeded model, from `text` in place of the true source if that is given."""
    torch.manual_seed(0)
    cls = getattr(import_source(text or source(kind)), KINDS[kind][2])
    return cls(channels, dtype=dtype, **{"hidden_channels": 8, **options})


def seeded(seed=1):
    return torch.Generator().manual_seed(seed)


def inputs(kind, batch=5, n=3, channels=2):
    shape = [batch, *[n] * order_of(kind), channels]
    return torch.randn(shape, generator=seeded(2), dtype=torch.float64)


def sample(model, kind, n, samples, seed=1):
    size = [n] if order_of(kind) else []
    return model.sample(*size, samples, generator=seeded(seed))


def pick(tensor, entities):
    """`tensor` with `entities` in place of 0, 1, ... on all but its outer axes."""
    for axis in range(1, tensor.dim() - 1):
        tensor = tensor.index_select(axis, torch.tensor(entities))
    return tensor
