"""Graph networks under torch.export and in ONNX Runtime, on batches of other sizes."""

import onnxruntime
import pytest
import torch
from layers import assert_same
from test_network_batches import build, file, rings
from test_network_graphs import awkward_graphs, batched, graph

ANY = torch.export.Dim.DYNAMIC
SHAPES = {0: ANY}, {1: ANY}, {0: ANY}, {0: ANY}


def tensors(graphs):
    x, edge_index, edge_attr, batch = batched(graphs)
    return x.float(), edge_index, edge_attr.float(), batch


def other_batches():
    """Also a lone atom, several of them, and a single edge."""
    lone = graph(1, [])
    return rings(19, 3), awkward_graphs(), [lone], [lone, lone], [graph(2, [(1, 0)])]


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("order 1", {"level": "edge"}),
        ("product", {}),
        ("order 3", {"level": "node"}),
        ("local 1", {"aggregation": "mean"}),
        ("local 2", {}),
        ("hops", {"level": "edge"}),
    ],
)
def test_it_exports_with_dynamic_sizes(kind, settings):
    net = build(file(kind), **settings).float().eval()
    program = torch.export.export(net, tensors(rings(4, 5)), dynamic_shapes=SHAPES)
    onnx = torch.onnx.export(program, dynamo=True, verbose=False).model_proto
    racing = [node for node in onnx.graph.node if node.op_type == "ScatterND"]
    assert all(a.s == b"none" for node in racing for a in node.attribute)
    session = onnxruntime.InferenceSession(onnx.SerializeToString())
    exported = program.module()
    for given in map(tensors, other_batches()):
        named = zip(session.get_inputs(), given, strict=True)
        (y,) = session.run(None, {slot.name: x.numpy() for slot, x in named})
        for found in exported(*given), torch.from_numpy(y):
            assert_same(found, net(*given), 1e-4)
    x, edge_index, edge_attr, batch = tensors(rings(3, 3))
    for bad in (edge_index + 1, edge_attr, batch), (edge_index, edge_attr, 1 - batch):
        with pytest.raises(RuntimeError, match="Runtime assertion failed"):
            exported(x, *bad)


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_that_builds_its_graphs_exports(strict):
    """Its kernels do not reach the exported graph."""
    module = file("local 1", native=True)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = build(module).float()

        def forward(self, x, edge_index, edge_attr, sizes):
            return self.net(x, module.Graphs(edge_index, sizes), edge_attr)

    def with_sizes(graphs):
        return *tensors(graphs)[:3], torch.tensor([len(each[0]) for each in graphs])

    model, plain = Model().eval(), build(file("local 1")).float().eval()
    plain.load_state_dict(model.net.state_dict())
    given = with_sizes(rings(4, 5, 3, 7, 6))
    program = torch.export.export(model, given, dynamic_shapes=SHAPES, strict=strict)
    assert "permeq" not in {
        getattr(n.target, "namespace", "") for n in program.graph.nodes
    }
    for graphs in other_batches():
        assert_same(
            program.module()(*with_sizes(graphs)), plain(*tensors(graphs)), 1e-4
        )
    x, edge_index, edge_attr, sizes = with_sizes(rings(3, 3))
    crossing = torch.stack([edge_index[0], 5 - edge_index[1]])
    for edges, nodes in (crossing, sizes), (edge_index, torch.tensor([3, 4])):
        with pytest.raises(RuntimeError, match="Runtime assertion failed"):
            program.module()(x, edges, edge_attr, nodes)
