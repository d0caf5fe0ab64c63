"""The generated graph network."""

from functools import cache, partial
from itertools import product

import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import assert_same, kernel_runs, needs_compiler, with_gradients
from torch import func, nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from benchmarks.measure import peak_bytes
from permeq_codegen import load_network

KINDS = [(1, False), (2, False), (2, True), (3, True)]
each_kind = pytest.mark.parametrize("order, multiplies", KINDS)


@cache
def kind(order=2, multiplies=True, native=False):
    file = load_network(order, data="graph", product=multiplies, native=native)
    return file.GraphNetwork


def build(order=2, multiplies=True, native=False, edge_channels=2, **settings):
    """In eval mode, with every parameter and running statistic mattering."""
    net = kind(order, multiplies, native)(3, edge_channels, 4, 2, **settings).double()
    for name, tensor in net.state_dict().items():
        if name.endswith(("running_var", "norm.weight")):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor.normal_(std=0.3)
    if net.level == "graph":
        nn.init.constant_(net.pool.bias, 1)  # so that its ReLU hides little
    return net.eval()


def graph(n, edges):
    x, features = torch.randn(n, 3).double(), torch.randn(len(edges), 2).double()
    return x, torch.tensor(edges, dtype=torch.long).view(-1, 2).T, features


def awkward_graphs():
    """Directed with a repeat and loops, empty, of one size twice, without edges."""
    return [
        graph(4, [(0, 1), (2, 2), (3, 0), (0, 1), (1, 0), (2, 2), (0, 1)]),
        graph(0, []),
        graph(3, [(2, 1), (1, 0)]),
        graph(3, []),
        graph(1, [(0, 0)]),
    ]


def batched(graphs):
    x, edge_index, edge_attr = zip(*graphs, strict=True)
    sizes = torch.tensor(list(map(len, x)))
    shifted = map(torch.add, edge_index, sizes.cumsum(0) - sizes)
    batch = torch.repeat_interleave(sizes)
    return torch.cat(x), torch.cat([*shifted], 1), torch.cat(edge_attr), batch


def normalised(norm, x):
    spread = (norm.running_var + norm.eps).sqrt()
    return (x - norm.running_mean) / spread * norm.weight + norm.bias


def product_of(block, x, n, divisor):
    factors, z = [mlp(x) for mlp in block.product.factors], torch.zeros_like(x)
    for *cell, shared in product(range(n), repeat=x.dim()):
        terms = [m[*cell[:p], shared, *cell[p + 1 :]] for p, m in enumerate(factors)]
        z[*cell] += torch.stack(terms).prod(0) / divisor
    return normalised(block.product.norm, z)


def by_definition(net, x, edge_index, edge_attr, multiplies):
    """One graph in eval mode, cell by cell."""
    n, pairs = len(x), edge_index.T.tolist()
    hidden = x.new_zeros(n, n, 4)
    for i, j in product(range(n), repeat=2):
        if i == j:
            hidden[i, j] += net.node_encoder(x[i])
        if repeats := [e for e, pair in enumerate(pairs) if pair == [i, j]]:
            mean = edge_attr[repeats].mean(0)
            hidden[i, j] += net.edge_encoder(torch.cat([mean, x.new_ones(1)]))
    layer = net.blocks[0].layer
    if layer.k1 != 2:
        hidden = oracle.sample_output(net.lift, hidden, n)
    divisor = layer.reference_n or (1 if layer.aggregation == "sum" else n)
    for block in net.blocks:
        update = oracle.sample_output(block.layer, hidden, n)
        if multiplies:
            update = update + product_of(block, hidden, n, divisor)
        hidden = hidden + normalised(block.norm, update).clamp(0, 6)
    if net.level == "node":
        return net.decoder(hidden[(range(n),) * layer.k1])
    source, target = edge_index
    if net.level == "edge" and layer.k1 == 1:
        return net.decoder(torch.cat([hidden[source], hidden[target]], 1))
    if net.level == "edge":
        return net.decoder(hidden[source, *[target] * (layer.k1 - 1)])
    return net.decoder(oracle.sample_output(net.pool, hidden, n).relu())


@pytest.mark.parametrize(
    "order, multiplies, settings",
    [
        *((*each, {}) for each in KINDS[:-1]),
        (3, True, {"layers": 1}),
        (2, True, {"aggregation": "sum", "reference_n": 2.5, "layers": 3}),
        (2, True, {"aggregation": "sum", "layers": 1}),
        (2, True, {"aggregation": "max"}),
    ],
)
def test_each_graph_gets_its_definition(order, multiplies, settings):
    net, graphs = build(order, multiplies, **settings), awkward_graphs()
    x, *rest = batched(graphs)

    def one_by_one(x):
        parts = zip(x.split([len(each[0]) for each in graphs]), graphs, strict=True)
        alone = [by_definition(net, nodes, *g[1:], multiplies) for nodes, g in parts]
        return torch.stack(alone)

    actual = with_gradients(net, lambda x: net(x, *rest), x)
    assert_same(actual, with_gradients(net, one_by_one, x))
    assert len(net.blocks) == settings.get("layers", 2)
    assert all(gradient.any() for gradient in actual)


@st.composite
def graphs(draw):
    n = draw(st.integers(1, 5))
    node = st.integers(0, n - 1)
    return graph(n, draw(st.lists(st.tuples(node, node), max_size=8)))


@each_kind
@settings(max_examples=8)
@given(batch=st.lists(graphs(), min_size=1, max_size=3))
def test_neither_the_batch_nor_the_numbering_matters(order, multiplies, batch):
    net = build(order, multiplies, dropout=0.5)
    for (x, edge_index, edge_attr), y in zip(batch, net(*batched(batch)), strict=True):
        nodes, edges = torch.randperm(len(x)), torch.randperm(len(edge_attr))
        renumbered = nodes.argsort()[edge_index[:, edges]].int()
        assert_same(net(x[nodes], renumbered, edge_attr[edges]), y[None])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@each_kind
@pytest.mark.parametrize("level", ["node", "edge"])
def test_nodes_and_edges_get_their_definition(order, multiplies, level):
    net, graphs = build(order, multiplies, level=level, layers=1), awkward_graphs()
    expected = [
        by_definition(net, *each, multiplies) for each in graphs if len(each[0])
    ]
    assert_same(net(*batched(graphs)), torch.cat(expected))


def test_it_takes_a_pytorch_geometric_batch():
    from torch_geometric import EdgeIndex
    from torch_geometric.data import Batch, Data

    net, graphs = build(), [*awkward_graphs(), graph(0, [])]
    data = Batch.from_data_list([Data(*each) for each in graphs])
    alone = torch.cat([net(*each) for each in graphs])
    assert_same(net(data.x, data.edge_index, data.edge_attr, data.batch), alone[:-1])
    edges = EdgeIndex(data.edge_index)
    assert_same(net(data.x, edges, data.edge_attr, data.batch, len(data)), alone)


def test_training_normalises_over_the_real_cells_and_drops_out():
    net, graphs, seen = build(multiplies=False).train(), awkward_graphs(), []
    norm = net.blocks[0].norm
    norm.reset_parameters()
    norm.register_forward_hook(lambda _, inputs, y: seen.append((*inputs, y)))
    y = net(*batched(graphs))
    x, normal = seen[0]
    assert len(x) == 16 + 9 + 9 + 1
    assert_same(normal, (x - x.mean(0)) / (x.var(0, correction=0) + norm.eps).sqrt())
    assert_same(norm.running_mean, 0.1 * x.mean(0))
    assert net(*batched(graphs)).equal(y)
    net = build(dropout=0.5).train()
    assert not net(*batched(graphs)).equal(net(*batched(graphs)))


@each_kind
@pytest.mark.parametrize("sizes", [[], [0], [1], [2, 3]])
def test_it_trains_on_graphs_without_edges(order, multiplies, sizes):
    batch = torch.repeat_interleave(torch.tensor(sizes, dtype=torch.long))
    x, none = torch.randn(len(batch), 3).double(), torch.empty(2, 0, dtype=torch.long)
    for edge_channels in 0, 2:
        net = build(order, multiplies, edge_channels=edge_channels).train()
        y = net(x, none, None, batch, len(sizes))
        y.sum().backward()
        assert y.shape == (len(sizes), 2) and y.isfinite().all()
        assert all(p.grad.isfinite().all() for p in net.parameters())
        assert all(buffer.isfinite().all() for buffer in net.buffers())


def cycles(*lengths):
    edges, first = [], 0
    for n in lengths:
        edges += [(first + i, first + (i + s) % n) for i in range(n) for s in (1, -1)]
        first += n
    return torch.ones(first, 1).double(), torch.tensor(edges).T


@pytest.mark.parametrize("order, multiplies", [*KINDS, (3, False)])
def test_two_triangles_and_a_hexagon_take_more_than_order_2(order, multiplies):
    net = kind(order, multiplies)(1, 0, 16, 4).double().eval()
    gap = (net(*cycles(3, 3)) - net(*cycles(6))).abs().max()
    assert gap > 1e-6 if multiplies or order == 3 else gap < 1e-13


@needs_compiler
def test_the_native_network_runs_its_kernels_and_agrees():
    plain, native, ran = build(1, False).train(), build(1, False, True).train(), []
    native.load_state_dict(plain.state_dict())
    for layer in native.lift, *(block.layer for block in native.blocks), native.pool:
        layer.register_forward_pre_hook(
            lambda module, x: ran.append(module.uses_native(x[0]))
        )
    x, *rest = batched(awkward_graphs())
    expected = with_gradients(plain, lambda x: plain(x, *rest), x)
    assert_same(with_gradients(native, lambda x: native(x, *rest), x), expected)
    assert ran == [True] * 4


@needs_compiler
@pytest.mark.parametrize("order", [2, 3])
def test_the_native_product_runs_its_kernels_and_agrees(order):
    plain, native = (
        build(order, True, each).blocks[0].product for each in (False, True)
    )
    native.load_state_dict(plain.state_dict())
    file, x = native.forward.__globals__, torch.randn(3**order + 5**order, 4).double()
    packing = file["Packing"]([3, 0, 5])
    with kernel_runs(file) as run:
        found = with_gradients(native, lambda x: native(x, packing), x)
    assert run.call_count == 1 + order
    assert_same(found, with_gradients(plain, lambda x: plain(x, packing), x))


def test_the_order_3_product_takes_the_memory_of_its_input():
    product, ratios = build(3).blocks[0].product, []
    for n in 10, 30:
        x = torch.randn(n**3, 4, dtype=torch.float64, requires_grad=True)
        run = partial(product, x, product.forward.__globals__["Packing"]([n]))
        run()  # makes the indices
        peak = peak_bytes(lambda run=run: run().sum().backward(), "cpu")
        ratios.append(peak / x.nbytes)
    assert ratios[1] < 1.1 * ratios[0]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("level", ["graph", "node", "edge"])
def test_a_trace_serves_other_graphs(order, level):
    net, graphs = build(order, level=level), awkward_graphs()
    traced = torch.jit.trace(net, batched([graphs[2], graph(2, [(0, 1)])]))
    for others in graphs, graphs[::-1], [graph(6, [(5, 0)])]:
        assert_same(traced(*batched(others)), net(*batched(others)))


@pytest.mark.parametrize("order, multiplies", [(1, False), (3, True)])
def test_selective_checkpointing_keeps_the_gradients(order, multiplies):
    net, (x, *rest) = build(order, multiplies).train(), batched(awkward_graphs())
    aten = torch.ops.aten
    products = [aten.mm.default, aten.bmm.default, aten.addmm.default]
    contexts = partial(create_selective_checkpoint_contexts, products)
    run = partial(checkpoint, net, use_reentrant=False, context_fn=contexts)
    kept = with_gradients(net, lambda x: run(x, *rest), x)
    assert_same(kept, with_gradients(net, lambda x: net(x, *rest), x))


def test_initialising_late_draws_what_the_constructor_draws():
    with torch.device("meta"):
        late = kind(2)(32, 32, 32, 32)
    for tensor in late.to_empty(device="cpu").state_dict().values():
        tensor.fill_(77)
    for module in late.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    early = kind(2)(32, 32, 32, 32).state_dict()
    for name, tensor in late.state_dict().items():
        expected = pytest.approx(float(early[name].float().norm()), rel=0.3)
        assert float(tensor.float().norm()) == expected, name


def test_autocast():
    net, (x, edges, features, batch) = build().float(), batched(awkward_graphs())
    with torch.autocast("cpu", torch.bfloat16):
        y = net(x.float(), edges, features.float(), batch)
    assert y.dtype == torch.bfloat16
    assert_same(y.double(), net.double()(x, edges, features, batch), tolerance=0.05)


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"edge_index": [[0], [1]]}, "edge_index must be a dense tensor.*list"),
        ({"edge_index": torch.eye(4).long().to_sparse()}, "dense tensor.*sparse_coo"),
        ({"edge_index": torch.tensor([[0.0], [1]])}, "hold integers, got torch.float"),
        ({"edge_index": torch.tensor([[True], [False]])}, "integers, got torch.bool"),
        ({"edge_index": torch.tensor([[0, 1]])}, r"got \[1, 2\]. Transpose it"),
        ({"edge_index": torch.tensor([0, 1])}, r"\[2, edges\], got \[2\]"),
        ({"edge_index": torch.tensor([[0], [4]])}, "node 4, but .* add up to 4 nodes"),
        ({"edge_index": torch.tensor([[-1], [3]])}, "node -1"),
        ({"edge_index": torch.tensor([[1], [2]])}, r"\[1, 2\], which joins two"),
        ({"edge_attr": None}, r"edge_attr must be \[1, 2\], got None"),
        ({"edge_attr": torch.zeros(3, 2)}, r"edge_attr must be \[1, 2\], got \[3, 2\]"),
        ({"x": None}, r"x must be \[nodes, 3\], got None"),
        ({"x": torch.zeros(1, 4, 3)}, r"\[nodes, 3\], got \[1, 4, 3\]"),
        ({"x": torch.zeros(4, 3).long()}, "x must be floating point"),
        ({"batch": torch.tensor([0, 0, 1])}, r"\[4\], got \[3\]"),
        ({"batch": torch.tensor([0, 0, 1, 0])}, "increasing order"),
        ({"batch": torch.tensor([-1, -1, 0, 0])}, "from 0"),
        ({"batch_size": 1}, "2 graphs, but batch_size=1"),
    ],
)
def test_bad_tensors_are_named(change, reason):
    good = batched([graph(2, [(0, 1)]), graph(2, [])])
    names = "x", "edge_index", "edge_attr", "batch"
    with pytest.raises(ValueError, match=reason):
        build()(**dict(zip(names, good, strict=True)) | change)


def test_a_checkpoint_of_another_level_is_refused():
    state = build(level="node").state_dict()
    with pytest.raises(RuntimeError, match="level='node', but the model has 'edge'"):
        build(level="edge").load_state_dict(state)
    build(level="edge").load_state_dict(dict(state))


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match=r"edge_attr must be \[1, 0\], got \[1, 2\]"):
        build(edge_channels=0)(*graph(2, [(0, 1)]))
    with pytest.raises(ValueError, match="only edge_channels may be 0"):
        kind()(0, 0, 4, 2)
    with pytest.raises(ValueError, match="layers must be at least 1"):
        build(layers=0)


@pytest.mark.parametrize("batch", [None, torch.zeros(4, dtype=torch.long)])
@pytest.mark.parametrize("mapped", ["x", "edge_attr", "weights"])
def test_vmap_gives_what_a_loop_gives(mapped, batch):
    net, (x, edge_index, edge_attr) = build(), awkward_graphs()[0]
    given = {"x": x, "edge_attr": edge_attr, "weights": net.edge_encoder.weight}

    def run(value):
        x, edge_attr, weight = (given | {mapped: value}).values()
        arguments = x, edge_index, edge_attr, batch
        return func.functional_call(net, {"edge_encoder.weight": weight}, arguments)

    values = torch.randn(3, *given[mapped].shape).double()
    for call in run, func.grad(lambda value: run(value).sum()):
        assert_same(func.vmap(call)(values), torch.stack(list(map(call, values))))


def test_one_node_trains_after_the_norms_are_converted():
    net, atom = build().train(), graph(1, [])
    expected = net(*atom)
    net = nn.SyncBatchNorm.convert_sync_batchnorm(net)
    assert isinstance(net.blocks[0].norm, nn.SyncBatchNorm)
    assert_same(net(*atom), expected)
    func.replace_all_batch_norm_modules_(net)  # one row is then its own mean
    for block in net.blocks:
        block.norm.weight.data.zero_()
    without_weight = net(*atom)
    for block in net.blocks:
        block.norm.weight.data.fill_(1)
    assert_same(net(*atom), without_weight)


@pytest.mark.parametrize("multiplies", [False, True])
def test_it_compiles_over_changing_batches(multiplies):
    net, graphs = build(2, multiplies, layers=3), []
    torch.compiler.reset()
    run = torch.compile(net, backend=lambda g, _: graphs.append(g) or g, dynamic=True)
    counts = []
    for sizes in [3, 2], [4, 2, 3], [5, 1, 1, 6]:
        batch = batched([graph(n, [(0, n - 1), (n - 1, 0)]) for n in sizes])
        assert_same(run(*batch), net(*batch))
        counts.append(len(graphs))
    assert counts[0] == counts[-1]
    norms = [each.code.count("functional.batch_norm(") for each in graphs]
    assert max(norms) == sum(norms) == (6 if multiplies else 3)
