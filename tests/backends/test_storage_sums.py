"""Long and half-precision sums, maxima and divisors in packed and sparse storage."""

import pytest
import torch
from layers import assert_same, make_for
from ragged import Batch, file_of, plain
from torch import func, nn
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.usefixtures("unformatted")
each_storage = pytest.mark.parametrize("storage", ["packed", "sparse"])


class IndexedSums(TorchDispatchMode):
    """Notes the dtypes in which several terms are added to one row, as CUDA would."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        name = op.__name__.partition(".")[0].rstrip("_")
        if name in ("index_add", "scatter_add", "index_put"):
            index = arguments[1][0] if name == "index_put" else arguments[2]
            if len(index.unique(dim=0)) < len(index):
                self.dtypes.add(arguments[0].dtype)
        return op(*arguments, **(keywords or {}))


@each_storage
@pytest.mark.parametrize("aggregation", ["mean", "max"])
@pytest.mark.parametrize("autocast", [False, True])
def test_no_indexed_sum_is_in_half_precision(storage, aggregation, autocast):
    layer = make_for(
        plain(2, 2),
        settings={"aggregation": aggregation, "typical_n": 3},
        dtype=torch.float32 if autocast else torch.bfloat16,
        storage=storage,
        exponents=True,
    )
    batch = Batch(layer, {"n": [5, 4]}, density=1)
    with IndexedSums() as sums:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            y = batch.result()[""]
        y.sum().backward()
    assert y.dtype == torch.bfloat16 and sums.dtypes == {torch.float32}


@pytest.mark.parametrize("storage", ["packed", "sparse"])
def test_a_million_terms_do_not_drift(storage):
    n, options = 10**6, {"ops": "ab->ac", "storage": storage}
    layer = make_for("[user,item]", (1, 1), {"bias": False}, torch.float32, **options)
    nn.init.ones_(layer.weight)
    cells = [torch.stack([torch.zeros(n).long(), torch.arange(n)])] * (
        storage[0] == "s"
    )
    packing = file_of(layer).Packing({"user": [1], "item": [n]}, *cells)
    x = torch.full([n, 1], 1.1)
    for run in layer, layer.reference_forward:
        y, backward = func.vjp(lambda x: run(x, packing), x)  # noqa: B023
        assert_same([y, *backward(x)], [x, x], 1e-4)
    assert_same(layer(x, packing), x, 1e-4)


@each_storage
@pytest.mark.parametrize("op", ["ab->a", "ab->"])
@pytest.mark.parametrize("value", [-torch.inf, 0])
def test_the_gradient_of_a_maximum_adds_up_to_one(storage, op, value):
    """In the sparse case, one entity has no cell: it must take no share."""
    settings = {"aggregation": "max"}
    layer = make_for(plain(2, len(op) - 4), (1, 1), settings, ops=op, storage=storage)
    nn.init.ones_(layer.weight)
    if storage == "packed":
        packing, x = file_of(layer).Packing([2]), torch.full([4, 1], value)
    else:
        cells = [[0, 0, 1, 1], [0, 1, 0, 1]]
        packing, x = file_of(layer).Packing([3], cells), torch.full([4, 1], value)
    x = x.double().requires_grad_()
    for run in layer, layer.reference_forward:
        (dx,) = torch.autograd.grad(run(x, packing).sum(), x)
        assert dx.flatten().tolist() == [0.5 if op == "ab->a" else 0.25] * 4


@each_storage
@pytest.mark.parametrize("basis", ["diagram", "orbit"])
@pytest.mark.parametrize("signature", [plain(2, 2), "node[n], edge[n,n]"])
def test_a_learned_reference_n_gets_its_gradient(storage, basis, signature):
    reference_n = nn.Parameter(torch.tensor(3.0).double())
    settings = {"aggregation": "sum", "reference_n": reference_n}
    layer = make_for(signature, settings=settings, storage=storage, basis=basis)
    batch = Batch(layer, {"n": [3, 2]})

    def loss(value, run=None):
        reference_n.data.fill_(value)
        y = batch.expected() if run is None else batch.result(run)
        return sum(each.sin().sum() for each in y.values())

    slope = (loss(3 + 1e-6) - loss(3 - 1e-6)).detach() / 2e-6
    for run in layer, layer.reference_forward:
        assert_same(*torch.autograd.grad(loss(3, run), reference_n), slope, 1e-5)


@each_storage
@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int32])
def test_the_ops_take_integers(storage, reduce, dtype):
    batch = Batch(make_for(plain(2, 2), storage=storage), {"n": [3, 2]}, density=0.8)
    x, construct = batch.x[""] > 0, file_of(batch.layer).construct_ops
    ops = construct(x.to(dtype), batch.packing, reduce)
    assert not any(op.is_floating_point() for op in ops)
    assert_same([op.float() for op in ops], construct(x.float(), batch.packing, reduce))
