"""The generated set network."""

import oracle
import pytest
import torch
from layers import assert_same, make, ragged_mask

from permeq_codegen.api import import_source
from permeq_codegen.products.network import network_spec
from permeq_codegen.vendoring.header import stamped


def build(order, tuned=False, **settings):
    file = import_source(stamped(network_spec(order, tuned=tuned)))
    net = file.SetNetwork(3, 4, 2, **settings).double()
    for parameter in net.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return net


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_it_is_the_papers_architecture_on_each_unpadded_set(order, tuned):
    net, mask = build(order, tuned, layers=3), ragged_mask(3)
    x = torch.randn(4, 3, 3, dtype=torch.float64)
    y = net(x.masked_fill(~mask[..., None], torch.nan), mask)
    for items, real, actual in zip(x, mask, y, strict=True):
        indices = "ijk"[:order]
        equation = ",".join(i + "d" for i in indices) + f"->{indices}d"
        hidden = torch.einsum(equation, *[net.encoder(items[real])] * order)
        for layer in *net.layers, net.pool:
            hidden = oracle.sample_output(layer, hidden, int(real.sum())).relu()
        assert_same(actual, net.decoder(hidden))
    y.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@pytest.mark.parametrize("order, counts", [(1, [2, 2]), (2, [11, 15]), (3, [74, 203])])
def test_invariance_and_op_counts(order, counts):
    net, x = build(order, dropout=0.5).eval(), torch.randn(2, 5, 3, dtype=torch.float64)
    assert [len(layer.weight) for layer in net.layers] == counts
    assert net.layers[0].op_names == make(order, order, symmetric="input").op_names
    assert_same(net(x[:, torch.randperm(5)]), net(x))
    assert not net.train()(x).equal(net.eval()(x))


def test_bad_input(cli):
    for arguments, reason in [
        (["--order", 0], "from 1 to 4"),
        (["--order", 5], "from 1 to 4"),
        (["--order", 2, "--class-name", "PermEq2to0"], "collides"),
    ]:
        result = cli("network", *arguments)
        assert result.exit_code == 2 and reason in result.stderr
    with pytest.raises(ValueError, match=r"\[\*batch, n, 3\], got \[2, 3, 5\]"):
        build(2)(torch.zeros(2, 3, 5))
    with pytest.raises(ValueError, match="layers must be at least 1"):
        build(2, layers=0)
