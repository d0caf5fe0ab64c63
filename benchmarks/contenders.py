"""What is raced on one case."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from permeq_codegen.core import bell
from permeq_codegen.spec.layer import MAX_NATIVE_ORDER

from .algorithm2 import Algorithm2
from .cases import MLP, PlainCase
from .workload import Contender, Workload

GROUPS = (
    *("ours", "native", "variants", "published", "padded"),
    *("algorithm2", "pelican", "nfn", "compiled"),
)

# A step of Algorithm 2 holds its stack about three times over.
_MAX_STACK_BYTES = 2e9


def contenders(work: Workload, groups: Collection[str]) -> dict[str, Contender]:
    """Names that differ after a "#" are forms of one contender: the best counts."""
    found = {
        "linear": work.linear(),
        **dict(_ours(work, groups)),
        **dict(_peers(work, groups)),
    }
    if "compiled" in groups:
        torch.compiler.reset()
        for name in sorted(found.keys() & {"default", "pelican-lite"}):
            eager = found[name]
            run = torch.compile(eager.run, dynamic=False)
            found[f"{name}, compiled"] = Contender(eager.module, run, eager.x)
    return found


def paths(work: Workload, groups: Collection[str]) -> dict[str, dict[str, Any]]:
    """The options of each kind of file that can run the case."""
    case, signature = work.case, work.signature
    order = max(len(x.sets) for x in (*signature.inputs, *signature.outputs))
    found: dict[str, dict[str, Any]] = {}
    if "ours" in groups:
        found["default"] = {}
    if "ours" in groups and case.storage == "dense":
        found["tuned"] = {"tuned": True}
    has_kernels = work.device == "cpu" and order <= MAX_NATIVE_ORDER and not case.cells
    if "native" in groups and has_kernels:
        found["native"] = {"native": True}
    return found


def _ours(work: Workload, groups: Collection[str]) -> Iterator[tuple[str, Contender]]:
    case, files = work.case, paths(work, groups)
    for name, options in files.items():
        yield name, work.ours(**options)
    if not isinstance(case, PlainCase):
        return
    if "variants" in groups and case.storage == "dense":
        mask = torch.rand(case.batch, case.n, device=work.device) < 0.8
        for name, options in files.items():
            yield f"{name}, masked", work.ours(mask, **options)
        yield "tuned, symmetric", work.ours(tuned=True, symmetric="input")
    if "published" in groups and (case.k1, case.k2) == (2, 2):
        for name, options in files.items():
            yield f"{name}, PELICAN's", work.ours(
                factorized=True, exponents=True, **options
            )
    if "padded" in groups and case.storage == "packed":
        yield "padded", work.padded()
        yield "padded, tuned", work.padded(tuned=True)


def _peers(work: Workload, groups: Collection[str]) -> Iterator[tuple[str, Contender]]:
    case = work.case
    if "nfn" in groups and case.signature == MLP:
        yield "nfn", _nfn(work)
    if not isinstance(case, PlainCase):
        return
    stack = bell(case.k1 + case.k2) * case.batch * case.n**case.k2 * case.in_channels
    fits = case.storage == "dense" and 4 * stack <= _MAX_STACK_BYTES
    if "algorithm2" in groups and fits:
        for first in False, True:
            module = Algorithm2(work.layer(), first)
            yield f"algorithm 2#{first}", Contender(module, module, work.x)
    if "pelican" in groups and (case.k1, case.k2) == (2, 2) and not case.cells:
        yield "pelican-lite", _pelican(work)


def _pelican(work: Workload) -> Contender:
    """pelican-lite works on a list of edges: here, all n * n of each sample."""
    from pelican.layers import Aggregator2to2

    case, sizes = work.case, work.case.sample_sizes
    module = Aggregator2to2(case.in_channels, case.out_channels).to(work.device)
    samples = torch.split(torch.arange(sum(sizes), device=work.device), sizes)
    edge_index = torch.cat([torch.cartesian_prod(nodes, nodes) for nodes in samples]).T
    batch = torch.repeat_interleave(torch.tensor(sizes, device=work.device))
    run = partial(module, edge_index=edge_index.contiguous(), batch=batch)
    return Contender(module, run, work.random(edge_index.shape[1]))


def _nfn(work: Workload) -> Contender:
    """NPLinear, on tensors laid out as it wants them: channels first."""
    from nfn.common import WeightSpaceFeatures, network_spec_from_wsfeat
    from nfn.layers import NPLinear

    assert isinstance(work.x, dict)
    x = [part.detach().movedim(-1, 1).contiguous() for part in work.x.values()]
    spec = network_spec_from_wsfeat(WeightSpaceFeatures(x[::2], x[1::2]))
    module = NPLinear(spec, work.case.in_channels, work.case.out_channels)

    def run(x: list[Tensor]) -> list[Tensor]:
        y = module(WeightSpaceFeatures(x[::2], x[1::2]))
        return [*y.weights, *y.biases]

    return Contender(module.to(work.device), run, [part.requires_grad_() for part in x])
