"""One table of behaviours, which every kind of PyTorch file must show."""

import subprocess
import sys
from contextlib import contextmanager, nullcontext
from itertools import product

import cloudpickle
import oracle
import pytest
import torch
from layers import assert_same, calls, make_for, needs_compiler, samples_for
from native_checks import kernel_calls, own_cache  # noqa: F401
from ragged import Batch, file_of
from torch import nn

pytestmark = pytest.mark.usefixtures("unformatted")
KINDS = {
    "default": {},
    "tuned": {"tuned": True},
    "native": {"native": True},
    "packed": {"storage": "packed"},
    "packed native": {"storage": "packed", "native": True},
    "sparse": {"storage": "sparse"},
}
MATRIX, SIZES = "[n,n]", [3, 3]


@pytest.fixture(params=KINDS)
def kind(request):
    if "native" in request.param and needs_compiler.args[0]:
        pytest.skip("no C++ compiler")
    return request.param


class Subject:
    """A layer of one kind, with dense inputs and outputs whatever its storage."""

    def __init__(self, kind, signature=MATRIX, settings=None, **options):
        self.kind, self.is_dense = kind, "storage" not in KINDS[kind]
        self.layer = make_for(signature, (2, 3), settings, **KINDS[kind], **options)
        self.x = samples_for(self.layer, {"n": 3})
        self.inputs, self.outputs = oracle.tensors(self.layer)
        self.batch, self.sizes = (), torch.tensor(SIZES)
        if not self.is_dense:
            batch, cells = Batch(self.layer, {"n": SIZES}), []
            for side in (self.inputs, self.outputs) * (kind == "sparse"):
                listed = {k: batch.all_cells(s) for k, s in side.items() if s[1:]}
                cells.append(listed.get("", listed) if listed else None)
            self.batch = (file_of(self.layer).Packing(self.sizes, *cells),)
        for tensor in self.x.values():
            tensor.requires_grad_()
        self.leaves = [*self.x.values(), *self.layer.parameters()]

    def __call__(self, x=None, run=None):
        x = x or self.x
        if not self.is_dense:
            x = {name: tensor.flatten(0, -2) for name, tensor in x.items()}
        y = (run or self.layer)(x.get("", x), *self.batch)
        y = y if isinstance(y, dict) else {"": y}
        return {k: y[k].reshape(2, *[3] * len(s), 3) for k, s in self.outputs.items()}

    def expected(self):
        return oracle.layer_outputs(self.layer, self.x, {"n": torch.ones(2, 3)})

    @contextmanager
    def on_its_fast_path(self):
        if "native" in self.kind:
            with kernel_calls(self.layer) as ran:
                yield
            assert ran["forward"] and ran["backward"]
        else:
            with calls() as ran:
                yield
            assert bool(ran["_gradients"]) == (self.kind == "tuned")


def squares(y):
    return sum(tensor.square().sum() for tensor in y.values())


def compiled(subject, backend):
    torch.compiler.reset()
    return torch.compile(subject.layer.forward, backend=backend, fullgraph=True)


@pytest.mark.parametrize("how", ["eager", "create_graph", "compiled"])
def test_what_feeds_only_unused_outputs_gets_no_gradient(kind, how):
    subject = Subject(kind, "a[n], b[n,n]", exclude_ops="b[*]->a[*]")
    options = {"allow_unused": True, "create_graph": how == "create_graph"}
    with subject.on_its_fast_path() if how == "eager" else nullcontext():
        y = subject(run=compiled(subject, "eager") if how == "compiled" else None)
        found = torch.autograd.grad(y["a"].square().sum(), subject.leaves, **options)
    names = [*subject.x, *dict(subject.layer.named_parameters())]
    found = {k: g for k, g in zip(names, found, strict=True) if g is not None}
    assert list(found) == ["a", "weight_a_to_a", "bias_a"]
    used = subject.x["a"], subject.layer.weight_a_to_a, subject.layer.bias_a
    expected = torch.autograd.grad(subject.expected()["a"].square().sum(), used)
    assert_same(tuple(found.values()), expected)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize(
    "signature, options",
    [
        ("a[n], b[n,n]", {"exclude_ops": "b[*]->a[*]"}),
        ("[n,n]", {"ops": "ab->ba,aa->aa,ab->ac"}),
        ("[n,n,n]", {"ops": "abc->bca,abc->bac"}),
    ],
)
def test_nan_does_not_pass_through_ops_that_are_left_out(
    kind, signature, options, poison
):
    subject = Subject(kind, signature, **options)
    dy = {name: torch.randn_like(y) for name, y in subject.expected().items()}

    def results(run):
        y = run()
        dx = torch.autograd.grad([*y.values()], [*subject.x.values()], [*dy.values()])
        return [*y.values(), *dx]

    # The oracle gets a finite change, and the cells that it reaches are to be spoilt.
    before = results(subject.expected)
    cells = [
        tensor.detach()[(1, 0, 1, 2)[: tensor.dim() - 1]]
        for tensor in ([*subject.x.values()][-1], [*dy.values()][0])
    ]
    for cell in cells:
        cell[0] += 1
    reached = [a != b for a, b in zip(before, results(subject.expected), strict=True)]
    for cell in cells:
        cell[0] = poison
    with subject.on_its_fast_path():
        found = results(subject)
    for tensor, old, spoilt in zip(found, before, reached, strict=True):
        assert torch.equal(~tensor.isfinite(), spoilt)
        assert_same(tensor[~spoilt], old[~spoilt])


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_batch_edited_after_forward_keeps_its_gradient(kind, create_graph):
    subject, mask = Subject(kind), torch.ones(2, 3, dtype=torch.bool)
    if subject.is_dense:
        subject.batch = (mask,)
    loss = squares(subject())
    mask[:, 1:] = False
    subject.sizes.copy_(torch.tensor([4, 1]))
    found = torch.autograd.grad(loss, subject.leaves, create_graph=create_graph)
    assert_same(found, torch.autograd.grad(squares(subject.expected()), subject.leaves))


def test_the_negative_bit_is_obeyed(kind):
    subject = Subject(kind)
    layer, dy = subject.layer, torch.randn(2, 3, 3, 3, dtype=torch.float64)
    y = subject.expected()[""]
    expected = y, *torch.autograd.grad(y, subject.leaves, dy)

    def same(tensor):
        return torch._neg_view(-tensor)

    def run(*arguments):
        parameters = {name: same(p) for name, p in layer.named_parameters()}
        return torch.func.functional_call(layer, parameters, arguments)

    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda t: same(t.detach()) if t.is_floating_point() else t, lambda t: t
    )
    with subject.on_its_fast_path(), hooks:
        y = subject({"": same(subject.x[""])}, run)[""]
        assert_same((y, *torch.autograd.grad(y, subject.leaves, same(dy))), expected)
    with torch.no_grad():
        assert_same(subject({"": same(subject.x[""])}, run)[""], expected[0])


def test_a_learned_reference_n_gets_its_gradient(kind):
    subject = Subject(kind, settings={"aggregation": "sum", "reference_n": 2.5})
    layer, sides = subject.layer, []
    for layer.reference_n in 2.5 + 1e-6, 2.5 - 1e-6:
        sides.append(squares(subject.expected()))
    layer.reference_n = nn.Parameter(torch.tensor(2.5, dtype=torch.float64))
    [found] = torch.autograd.grad(squares(subject()), layer.reference_n)
    assert_same(found, (sides[0] - sides[1]) / 2e-6, 1e-6)
    assert "native" not in kind or not layer.uses_native(subject.x[""])


@pytest.mark.parametrize("how", ["eager", "compiled"])
@pytest.mark.parametrize("exponents", [False, True])
def test_training_on_forces(kind, how, exponents):
    settings = {"typical_n": 2.5} if exponents else {}
    subject = Subject(kind, settings=settings, exponents=exponents)

    def gradients(y):
        loss = squares(y)
        for _ in range(2):
            grads = torch.autograd.grad(loss, subject.leaves, create_graph=True)
            loss = sum(grad.square().sum() for grad in grads).log()
        return grads, torch.autograd.grad(loss, subject.leaves)

    run = compiled(subject, "eager") if how == "compiled" else None
    assert_same(gradients(subject(run=run)), gradients(subject.expected()), 1e-7)


@pytest.mark.parametrize("kind", ["tuned", "native", "packed native"], indirect=True)
def test_a_released_storage_is_an_error(kind):
    for victim, size in product(["x", "weight"], [0, 8]):
        subject = Subject(kind)
        hidden = torch.cat([subject.x[""]] * 2)[2:]  # with an offset into its storage
        loss = squares(subject({"": hidden}))
        tensor = hidden if victim == "x" else subject.layer.weight
        tensor.untyped_storage().resize_(size)
        with pytest.raises(RuntimeError, match="storage .* was released"):
            loss.backward()


WORKER = """
import pickle, sys
results = []
for layer, x, batch in pickle.load(sys.stdin.buffer):
    y = layer(x, *batch)
    y.square().sum().backward()
    assert not hasattr(layer, "uses_native") or layer.uses_native(x)
    results.append((y.detach().flatten(), layer.weight.grad))
pickle.dump(results, sys.stdout.buffer)
"""


@needs_compiler
def test_cloudpickle_sends_a_layer_to_a_worker_that_lacks_its_file():
    jobs, expected = [], []
    for subject in map(Subject, KINDS):
        y, x = subject.expected(), subject.x[""].detach()
        [gradient] = torch.autograd.grad(squares(y), subject.layer.weight)
        expected.append((y[""].flatten(), gradient))
        subject()  # so that it holds all that it would after training
        x = x if subject.is_dense else x.flatten(0, -2)
        jobs.append((subject.layer, x, subject.batch))
    files = [file_of(layer) for layer, _, _ in jobs]
    try:
        for file in files:
            cloudpickle.register_pickle_by_value(file)
        sent = cloudpickle.dumps(jobs)
    finally:
        for file in files:
            cloudpickle.unregister_pickle_by_value(file)
    done = subprocess.run(
        [sys.executable, "-c", WORKER], input=sent, capture_output=True
    )
    assert not done.returncode, done.stderr.decode()
    assert_same(cloudpickle.loads(done.stdout), expected)
