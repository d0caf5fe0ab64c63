"""--hops, and the limit on the pairs of a network without it."""

import pickle

import networkx
import pytest
import torch
from layers import assert_same, calls, needs_compiler, with_gradients
from test_network_batches import LEVELS, build, file, rings
from test_network_graphs import awkward_graphs, batched, graph


def path(n):
    return torch.stack([torch.arange(n - 1), torch.arange(1, n)])


def by_definition(net, x, edge_index, edge_attr):
    """The nodes of one graph, on dense pairs. Only the linear layer is the file's."""
    n, digraph = len(x), networkx.DiGraph(edge_index.T.tolist())
    digraph.add_nodes_from(range(n))
    apart = torch.tensor(networkx.floyd_warshall_numpy(digraph, range(n)))
    kept = apart.minimum(apart.T) <= net.hops
    distances = torch.full([n, n], 8)
    for a in range(n):
        near = digraph.subgraph(kept[a].nonzero()[:, 0].tolist())
        for b, steps in networkx.shortest_path_length(near, a).items():
            distances[a, b] = min(steps, 8)
    features = torch.cat([edge_attr, x.new_ones(len(edge_attr), 1)], 1)
    edges = x.new_zeros(n, n, 3).index_put(tuple(edge_index), features, accumulate=True)
    nodes = net.node_encoder(x)
    pairs = net.distance_encoder(distances) + net.edge_encoder(edges)
    cells = {"edge": "all", "pair": kept.nonzero().T}
    packing = file("hops").Packing([n], cells)
    for block in net.blocks:
        gates = block.gates(torch.cat([edges, pairs * edges[..., -1:]], 2))
        node_gates, pair_gates = gates.split(block.widths, 2)
        messages = torch.einsum("abc,ac->bc", node_gates, nodes)
        walks = torch.einsum("abd,bcd->acd", pairs * kept[..., None], pair_gates)
        y = block.layer(
            {"node": nodes + messages, "pair": (pairs + walks)[kept]}, packing
        )
        nodes = nodes + block.node_update(y["node"])
        pairs = pairs.index_put((kept,), pairs[kept] + block.pair_update(y["pair"]))
    nodes = torch.cat([nodes, pairs.diagonal().T], 1)
    return net.decoder(net.readout(nodes).relu())


def test_each_graph_gets_its_definition():
    net = build(file("hops"), level="node").eval()
    cycle = graph(5, [(i, (i + 1) % 5) for i in range(5)])
    scattered = graph(12, torch.randint(12, [14, 2]).tolist())
    graphs = [*awkward_graphs(), *rings(8), cycle, scattered]
    expected = [by_definition(net, *each) for each in graphs if len(each[0])]
    assert_same(net(*batched(graphs)), torch.cat(expected))


@pytest.mark.parametrize("level", LEVELS)
def test_where_every_pair_is_near_it_is_the_whole_network(level):
    whole, near = (build(file(kind), level=level) for kind in ("local 2", "hops"))
    with pytest.raises(RuntimeError, match="hops=None, but the model has 2"):
        near.load_state_dict(whole.state_dict())
    with pytest.raises(RuntimeError, match="hops=2, but the model has None"):
        whole.load_state_dict(near.state_dict())
    near.load_state_dict(dict(whole.state_dict()))
    cycle = graph(5, [(i, (i + 1) % 5) for i in range(5)])
    x, *rest = batched([*rings(5, 1, 4), cycle])
    assert_same(
        with_gradients(near, lambda x: near(x, *rest), x),
        with_gradients(whole, lambda x: whole(x, *rest), x),
    )


@needs_compiler
def test_the_native_network_runs_its_kernels_and_agrees():
    plain, native = build(file("hops")), build(file("hops", native=True))
    native.load_state_dict(plain.state_dict())
    x, *rest = batched([*awkward_graphs(), *rings(8)])
    with calls() as ran:
        found = with_gradients(native, lambda x: native(x, *rest), x)
    assert ran["_in_memory"] and not any(name.startswith("_define") for name in ran)
    assert_same(found, with_gradients(plain, lambda x: plain(x, *rest), x))


def test_a_large_sparse_graph_has_few_pairs():
    n = 50_000
    graphs = file("hops").Graphs(path(n), [n])
    assert len(graphs.distances) == n + 2 * (n - 1) + 2 * (n - 2)


@pytest.mark.parametrize(
    "kind, n, size",
    [
        ("local 2", 20_000, "400,000,000 pairs"),
        ("local 2", 50_000, "2,500,000,000 pairs"),
        ("order 1", 20_000, "400,000,000 pairs"),
        ("order 3", 600, "216,000,000 triples"),
    ],
)
def test_too_many_pairs_are_refused_with_the_remedy(kind, n, size):
    net = file(kind).GraphNetwork(1, 0, 16, 1)
    with pytest.raises(ValueError, match=f"{size}.*--hops K"):
        net(torch.ones(n, 1), path(n))


def test_graphs_stored_under_other_hops_are_refused(monkeypatch):
    kind = file("hops").Graphs
    stored = pickle.dumps(kind(path(5), [5]))
    monkeypatch.setattr(kind, "hops", 3)  # as if the file had been generated again
    with pytest.raises(ValueError, match="another --order, --hops"):
        pickle.loads(stored)


def test_a_hub_with_too_many_near_pairs_is_refused():
    leaves = torch.arange(1, 20_000)
    spokes = torch.stack([leaves, torch.zeros_like(leaves)])
    with pytest.raises(ValueError, match="fewer --hops"):
        file("hops").Graphs(torch.cat([spokes, spokes.flip(0)], 1), [20_000])


def test_it_syncs_and_verifies(cli, tmp_path):
    (settings := tmp_path / "pyproject.toml").write_text(
        '[[tool.permeq.network]]\ndata = "graph"\norder = 2\nlocal = true\n'
        'hops = 3\noutput = "net.py"\n'
    )
    assert cli("sync", "--config", settings).exit_code == 0
    assert "--order 2 --local --hops 3\n" in (tmp_path / "net.py").read_text()
    result = cli("verify", tmp_path / "net.py")
    assert result.exit_code == 0, result.output
