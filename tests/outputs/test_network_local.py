"""The graph networks whose products run along the edges."""

from functools import cache
from unittest import mock

import networkx
import pytest
import torch
from example_tools import example
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import assert_same, calls, needs_compiler, with_gradients
from test_network_graphs import awkward_graphs, batched, graph
from torch.utils._python_dispatch import TorchDispatchMode

from permeq_codegen import PermeqError, load_network

each_order = pytest.mark.parametrize("order", [1, 2])
LEVELS = ["graph", "node", "edge"]


@cache
def file(order, native=False):
    return load_network(order, data="graph", local=True, native=native)


def build(order, native=False, layers=2, **settings):
    """In eval mode, with every parameter mattering."""
    torch.manual_seed(0)
    net = file(order, native).GraphNetwork(3, 2, 4, 2, layers, **settings).double()
    for parameter in net.parameters():
        parameter.data.normal_(std=0.3)
    return net.eval()


@each_order
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("aggregation", ["sum", "mean"])
def test_neither_the_batch_nor_the_numbering_matters(order, level, aggregation):
    net, graphs = build(order, level=level, aggregation=aggregation), awkward_graphs()
    together = net(*batched(graphs), len(graphs))
    assert_same(together, torch.cat([net(*each) for each in graphs]))

    x, edge_index, edge_attr = graphs[0]
    nodes, columns = torch.tensor([2, 0, 3, 1]), torch.randperm(len(edge_attr))
    moved = net(x[nodes], nodes.argsort()[edge_index[:, columns]], edge_attr[columns])
    rows = {"graph": [0], "node": nodes, "edge": columns}[level]
    assert_same(moved, net(x, edge_index, edge_attr)[rows])


@pytest.mark.parametrize("training", [False, True])
def test_order_2_equals_the_network_written_by_hand(training):
    net, (x, *rest) = build(2).train(training), batched(awkward_graphs())
    by_hand = example("padded_network").padded_forward
    expected = with_gradients(net, lambda x: by_hand(net, x, *rest), x)
    assert_same(with_gradients(net, lambda x: net(x, *rest), x), expected)


@each_order
def test_repeated_edges_add_up_and_get_equal_rows(order):
    net = build(order, level="edge")
    x, edge_index, edge_attr = graph(3, [(0, 1), (1, 2), (0, 1)])
    y = net(x, edge_index, edge_attr)
    assert_same(y[0], y[2])
    shift = torch.tensor([[1.0], [0], [-1]])  # which keeps the repeats' sum
    assert_same(net(x, edge_index, edge_attr + shift), y)
    assert not torch.allclose(net(x, edge_index[:, :2], edge_attr[:2]), y[:2])


def test_a_mean_over_equal_neighbours_is_exact_in_float64():
    net = build(1, aggregation="mean", level="node")
    x, edge_attr = torch.ones(4, 3).double(), torch.ones(3, 2).double()
    edges = torch.tensor([[0, 1, 2], [3, 3, 3]])
    three, one = net(x, edges, edge_attr)[3], net(x, edges[:, :1], edge_attr[:1])[3]
    torch.testing.assert_close(three, one, rtol=0, atol=1e-14)


@each_order
@pytest.mark.parametrize("level", LEVELS)
def test_no_indexed_sum_runs_in_half_precision(order, level):
    """CUDA would add in it, and lose the terms of a hub."""

    sums = torch.ops.aten.index_add.default, torch.ops.aten.scatter_add.default

    class Recorded(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            # An index without repeats only places rows.
            if operator in sums and args[0].is_floating_point():
                index = args[2] if args[2].dim() == 1 else args[2][:, 0]
                if index.unique().shape != index.shape:
                    dtypes.add(args[0].dtype)
            return operator(*args, **(kwargs or {}))

    net, dtypes = build(order, level=level).bfloat16(), set()
    x, edge_index, edge_attr = awkward_graphs()[0]
    with Recorded():
        net(x.bfloat16(), edge_index, edge_attr.bfloat16()).sum().backward()
    assert dtypes == {torch.float32}


@each_order
def test_edges_survive_integer_division_in_float32(order):
    """As on MPS in older PyTorch. This batch has over 2**24 pairs of nodes."""
    net = build(order, layers=1, level="node")
    arguments = batched([graph(3, [(0, 1), (2, 1), (1, 2)]) for _ in range(3000)])
    expected = net(*arguments)
    with mock.patch.object(torch.Tensor, "__floordiv__", lambda a, b: (a / b).long()):
        assert_same(net(*arguments), expected)


@each_order
@pytest.mark.parametrize("setting", [{"aggregation": "mean"}, {"reference_n": 5}])
def test_a_checkpoint_of_other_settings_is_refused(order, setting):
    with pytest.raises(RuntimeError, match=f"{[*setting][0]}=.*but the model has"):
        build(order).load_state_dict(build(order, **setting).state_dict())


def test_order_1_passes_messages_along_the_edges_and_no_further():
    x, edge_index, edge_attr = graph(5, [(0, 1), (1, 2), (2, 3), (4, 0)])
    net = build(1, level="node")
    changed = x + torch.eye(5)[0, :, None]
    moved = net(changed, edge_index, edge_attr) != net(x, edge_index, edge_attr)
    assert moved.any(1).tolist() == [True, True, True, False, False]


@each_order
def test_only_order_2_tells_two_triangles_from_a_hexagon(order):
    net, outputs = build(order), []
    for cycles in [range(6)], [range(3), range(3, 6)]:
        edges = [(c[i - 1], c[i]) for c in cycles for i in range(len(c))]
        both_ways = torch.tensor(edges + [edge[::-1] for edge in edges]).T
        outputs.append(
            net(torch.ones(6, 3).double(), both_ways, torch.ones(12, 2).double())
        )
    assert torch.allclose(*outputs, rtol=1e-9) == (order == 1)


@settings(max_examples=25)
@given(st.integers(1, 14), st.integers(0, 2**16))
def test_it_finds_the_distances(n, seed):
    digraph = networkx.gnm_random_graph(n, n // 2, seed, directed=True)
    networkx.add_path(digraph, range(n - 2))
    found = file(2).Graphs(graph(n, list(digraph.edges))[1], [n]).distances
    expected = torch.tensor(networkx.floyd_warshall_numpy(digraph)).clamp(max=8)
    assert_same(found, expected.long().flatten())


@needs_compiler
@each_order
def test_the_native_network_runs_its_kernels_and_agrees(order):
    x, *rest = batched(awkward_graphs())
    plain, native = build(order).train(), build(order, native=True).train()
    with calls() as ran:
        actual = with_gradients(native, lambda x: native(x, *rest), x)
    assert ran["_in_memory"] and not any(name.startswith("_define") for name in ran)
    assert not ran["_schedule"]
    assert_same(actual, with_gradients(plain, lambda x: plain(x, *rest), x))


@each_order
@pytest.mark.parametrize("level", LEVELS)
def test_every_parameter_trains_and_autocast_works(order, level):
    net = build(order, level=level).float().train()
    x, edge_index, edge_attr, batch = batched(awkward_graphs())
    with torch.autocast("cpu"):
        y = net(x.float(), edge_index, edge_attr.float(), batch)
    y.float().square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in net.parameters())


@each_order
def test_it_compiles_over_changing_batches(order):
    net, graphs = build(order, layers=1), awkward_graphs()
    compiled = torch.compile(net, backend="eager", dynamic=True)
    for chosen in graphs[:4], graphs:
        assert_same(compiled(*batched(chosen)), net(*batched(chosen)))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@each_order
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("aggregation", ["sum", "mean"])
def test_a_trace_serves_other_graphs(order, level, aggregation):
    net = build(order, layers=1, level=level, aggregation=aggregation)
    traced = torch.jit.trace(net, batched([graph(3, [(0, 1)]), graph(2, [(0, 1)])]))
    path = graph(19, [(i, i + 1) for i in range(18)])
    for others in awkward_graphs(), [path]:
        assert_same(traced(*batched(others)), net(*batched(others)))


@each_order
@pytest.mark.parametrize(
    "options", [[], pytest.param(["--native"], marks=needs_compiler)]
)
def test_verify_passes_it_and_finds_a_fault(cli, tmp_path, order, options):
    file = tmp_path / "net.py"
    cli("network", "--data", "graph", "--local", "--order", order, *options, "-o", file)
    result = cli("verify", file)
    assert result.exit_code == 0, result.output
    assert ("ok    layers" in result.output) == (order == 2)
    file.write_text(
        file.read_text().replace("node_encoder(x)", "node_encoder(x + x[:1])")
    )
    assert "FAIL  equivariance  putting" in cli("verify", file).output


@pytest.mark.parametrize(
    "order, options, reason",
    [
        (2, {"data": "set"}, "add --data graph"),
        (2, {"data": "graph", "product": True}, "leave --product out"),
        (3, {"data": "graph"}, "--order 1 or 2"),
        (2, {"data": "graph", "tuned": True}, "--tuned is for dense"),
        (1, {"data": "graph", "hops": 2}, "--hops needs --local --order 2"),
        (2, {"data": "graph", "hops": 0}, "hops must be a whole number, 1 or more"),
    ],
)
def test_refusals(order, options, reason):
    with pytest.raises(PermeqError, match=reason):
        load_network(order, local=True, **options)


@pytest.mark.parametrize(
    "setting, reason",
    [
        ({"level": "cell"}, "level is graph"),
        ({"aggregation": "max"}, "cannot use 'max'"),
    ],
)
def test_bad_settings_are_named(setting, reason):
    with pytest.raises(ValueError, match=reason):
        build(1, **setting)
