"""Graphs: a batch that is indexed once, and the networks that read it."""

import contextlib
import pickle
from functools import cache
from unittest import mock

import pytest
import torch
from layers import assert_same, needs_compiler, with_gradients
from test_network_graphs import awkward_graphs, batched, graph
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from permeq_codegen import load_network

KINDS = {
    "order 1": {"order": 1},
    "product": {"order": 2, "product": True},
    "order 3": {"order": 3},
    "local 1": {"order": 1, "local": True},
    "local 2": {"order": 2, "local": True},
    "hops": {"order": 2, "local": True, "hops": 2},
}
LEVELS = ["graph", "node", "edge"]
READS = {"item", "_local_scalar_dense", "nonzero", "masked_select", "bincount"}
SORTS = {"sort", "_unique2"}
each_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def file(kind, **options):
    return load_network(**KINDS[kind], data="graph", **options)


def build(module, **settings):
    net = module.GraphNetwork(3, 2, 4, 2, layers=1, **settings).double()
    for parameter in net.parameters():
        parameter.data.normal_(std=0.3)
    if hasattr(net, "pool"):
        torch.nn.init.constant_(net.pool.bias, 1)  # so that its ReLU hides little
    return net


def indexed(module, graphs):
    x, edge_index, edge_attr, _ = batched(graphs)
    return x, module.Graphs(edge_index, [len(each[0]) for each in graphs]), edge_attr


def rings(*sizes):
    return [
        graph(n, [(i, (i + s) % n) for i in range(n) for s in (1, -1)]) for n in sizes
    ]


@contextlib.contextmanager
def operators():
    """The names of the ATen calls. Unlike a dispatch mode, it leaves fast paths on."""
    names = set()
    with (
        mock.patch.object(torch.Tensor, "tolist", side_effect=AssertionError),
        profile(activities=[ProfilerActivity.CPU]) as trace,
    ):
        yield names
    names.update(event.name.removeprefix("aten::") for event in trace.events())


@each_kind
@pytest.mark.parametrize("level", LEVELS)
def test_a_pickled_batch_gives_the_same_without_reads_or_sorts(kind, level):
    net, graphs = build(file(kind), level=level), awkward_graphs()
    x, ready, edge_attr = pickle.loads(pickle.dumps(indexed(file(kind), graphs)))
    with operators() as ran:
        found = with_gradients(net, lambda x: net(x, ready, edge_attr), x)
    assert "addmm" in ran and not ran & (READS | SORTS)
    assert_same(found, with_gradients(net, lambda x: net(x, *batched(graphs)[1:]), x))


@each_kind
def test_it_trains_on_a_device_that_has_no_values(kind):
    x, ready, edge_attr = indexed(file(kind), awkward_graphs())
    net = build(file(kind), aggregation="mean").to("meta")
    assert ready.cpu() is ready
    with pytest.raises(ValueError, match="x is on meta, but the graphs on cpu"):
        net(x.to("meta"), ready, edge_attr.to("meta"))
    net(x.to("meta"), ready.to("meta"), edge_attr.to("meta")).sum().backward()
    assert all(p.grad is not None for p in net.parameters())


@pytest.mark.parametrize("kind", ["product", "local 2"])
def test_a_moved_batch_gives_the_same(kind, device):
    net = build(file(kind))
    x, ready, edge_attr = given = indexed(file(kind), awkward_graphs())
    expected = net(*given)
    ready = ready._moved(torch.clone) if device.type == "cpu" else ready.pin_memory()
    moved = [each.to(device, non_blocking=True) for each in (x, ready, edge_attr)]
    assert_same(net.to(device)(*moved).cpu(), expected)


@needs_compiler
def test_a_worker_sorts_for_the_native_kernels():
    module, graphs = file("local 2", native=True), awkward_graphs()
    net = build(module)
    expected = net(*batched(graphs))
    loader = DataLoader(
        graphs,
        len(graphs),
        num_workers=1,
        collate_fn=lambda graphs: indexed(module, graphs),
        multiprocessing_context="fork",
    )
    (given,) = loader
    with operators() as ran:
        (y := net(*given)).sum().backward()
    assert not ran & (READS | SORTS)
    assert_same(y, expected)


class Dispatched(TorchDispatchMode):
    """The names of the ATen calls, but for views, which launch nothing."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names.append(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind, layers", [("local 2", 4), ("hops", 1)])
def test_a_step_with_triton_kernels_reads_nothing_and_makes_few_calls(
    kind, layers, device
):
    from triton_tools import running

    module = file(kind, triton=True)
    net = module.GraphNetwork(3, 2, 4, 2, layers)
    x, ready, edge_attr = pickle.loads(pickle.dumps(indexed(module, rings(3))))
    given = x.float(), ready, edge_attr.float()
    expected = net(*given)

    net, given = net.to(device), [each.to(device) for each in given]
    sorted_ahead = set(given[1].packing._index_tensors.sorted)
    with running(device) as kernels, Dispatched() as calls:
        (y := net(*given)).sum().backward()
    assert len(kernels) == 6 * layers and not set(calls.names) & (READS | SORTS)
    assert len(calls.names) <= 700
    assert set(given[1].packing._index_tensors.sorted) == sorted_ahead
    assert_same(y.cpu(), expected, 1e-4)


@pytest.mark.parametrize("kind", ["product", "local 1", "local 2", "hops"])
def test_one_full_graph_serves_every_batch(kind):
    net, graphs = build(file(kind), level="edge" if "1" in kind else "graph"), []
    torch.compiler.reset()
    options = {"dynamic": True, "fullgraph": True}
    run = torch.compile(net, backend=lambda g, _: graphs.append(g) or g, **options)
    for sizes in [5, 6, 3, 8, 9], [4, 9], [3, 1, 7, 4]:
        x, *rest = indexed(file(kind), [*rings(*sizes), *awkward_graphs()])
        found = with_gradients(net, lambda x, rest=rest: run(x, *rest), x)
        assert_same(found, with_gradients(net, lambda x, rest=rest: net(x, *rest), x))
    assert len(graphs) == 1


def test_a_batch_built_for_inference_serves_training():
    net = build(file("local 2"))
    x, edge_index, edge_attr = awkward_graphs()[0]
    with torch.inference_mode():
        ready = pickle.loads(pickle.dumps(file("local 2").Graphs(edge_index, [4])))
    assert_same(
        with_gradients(net, lambda x: net(x, ready, edge_attr), x),
        with_gradients(net, lambda x: net(x, edge_index, edge_attr), x),
    )


def test_a_batch_that_does_not_fit_is_named():
    net = build(file("local 2"))
    x, ready, edge_attr = indexed(file("local 2"), rings(3, 4))
    with pytest.raises(ValueError, match=r"x must be \[7, 3\], got \[6, 3\]"):
        net(x[1:], ready, edge_attr)
    with pytest.raises(ValueError, match="leave out batch"):
        net(x, ready, edge_attr, torch.zeros(7).long())
    with pytest.raises(ValueError, match="of another file"):
        net(*indexed(file("local 1"), rings(3, 4)))
    with pytest.raises(ValueError, match="sizes cannot be negative"):
        file("local 2").Graphs(torch.zeros(2, 0), [8, -1])
