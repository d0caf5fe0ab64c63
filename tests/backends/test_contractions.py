"""The run-time contractions, plain and native, against einsum."""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from contractions import Case, derivatives, equations, random_case
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from native_checks import own_cache, threads  # noqa: F401
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from benchmarks.measure import peak_bytes
from templates.runtime.packing.cells import _Cells
from templates.runtime.products import layer, many, native
from templates.runtime.products.kernels import _product_kernels, _runs_kernels

ORDER_3 = "abc,dac,dba->dbc"
CASES = {
    "dense": ("ab,bc->ac", [5, 5], 8),
    "dense order 3": (ORDER_3, [3, 3], 8),
    "packed": ("ab,bc->ac", [5, 0, 2, 4], 8),
    "packed order 3": (ORDER_3, [3, 0, 2], 8),
    "messages": ("ab,a->b", [5, 0, 2, 4], 8, [0]),
    "subgraphs": ("ab,bc->ac", [5, 0, 2, 4], 8, [1]),
    "triangles": ("ab,bc->ac", [5, 0, 2, 4], 8, [0, 1, 2]),
}
both_ways = pytest.mark.parametrize("kernels", [False, True], ids=["plain", "native"])
each_case = pytest.mark.parametrize("name", CASES)


def runner(case, storage, kernels):
    if kernels and not _runs_kernels(torch.ones(1, 8, dtype=torch.float64)):
        pytest.skip("no C++ compiler")
    return case.in_axes(kernels) if "dense" in storage else case.in_rows(kernels)


@contextmanager
def kernel_runs():
    with mock.patch.object(_product_kernels, "run", wraps=_product_kernels.run) as run:
        yield run


@both_ways
@pytest.mark.parametrize("storage", ["dense", "packed", "sparse"])
@settings(max_examples=50)
@given(equations(), st.integers(0, 10**6))
def test_any_equation(storage, kernels, equation, seed):
    case = random_case(equation, seed, storage)
    with kernel_runs() as run:
        case.check(runner(case, storage, kernels))
    assert run.called == (kernels and all(x.numel() for x in case.factors))


LARGE = [
    ("ab,bc->ac", {"n": [261, 3, 17], "m": [270, 0, 7]}, 9, (), "b"),
    ("ba,cb->ca", [*range(14), 47], [1, 19]),
    ("abc,cbd->da", {"n": [18, 2], "m": [7, 3]}, 8, (), "ad"),
    ("abc,adc->dba", [7, 12], 40),
    ("ab,ab->", [70, 1], [17, 1]),
    (ORDER_3, [9, 4], [8, 1, 8]),
    ("abc,ade,bdf,cef->", [3, 4], 8),
    ("ab,bc,cd->ad", [12, 5], 8),
    ("ab,bc->ac", [40, 0, 9], [43, 1], [1]),
    ("ab,bc,ca->", [40, 9], 8, [0, 1, 2]),
]


@both_ways
@pytest.mark.parametrize("arguments", LARGE, ids=[case[0] for case in LARGE])
def test_blocks_tiles_and_chunks(arguments, kernels):
    case = Case(*arguments)
    with threads(3):
        case.check(runner(case, "packed", kernels), second=False)


@pytest.mark.parametrize("command", ["g++ -O1 -march=x86-64", "clang++ -O1"])
def test_other_compilers_and_registers(command, monkeypatch):
    if not shutil.which(command.split()[0]) or platform.machine() != "x86_64":
        pytest.skip(f"{command} is not for this machine")
    monkeypatch.setenv("CXX", f"{command} -Wall -Werror -Wno-unused-const-variable")
    monkeypatch.setattr(_product_kernels, "libraries", {})
    for arguments in LARGE[1], LARGE[2], LARGE[-2]:
        case = Case(*arguments)
        with kernel_runs() as run:
            case.check(case.in_rows(kernels=True), second=False)
        assert run.called


def test_sanitizers(tmp_path):
    words = ["g++", "-print-file-name=libasan.so"]
    found = subprocess.run(["env", *words], capture_output=True, text=True).stdout
    if not os.path.isabs(found):
        pytest.skip("no g++ with AddressSanitizer")
    code = """if True:
        from test_contractions import *
        cases = [Case(*arguments) for arguments in LARGE]
        for seed in range(60):
            storage = ["packed", "sparse"][seed % 2]
            cases.append(random_case(LARGE[seed // 6][0], seed, storage, [11, 43]))
        with threads(3), kernel_runs() as run:
            for case in cases:
                if max(x.shape[1] for x in case.factors) > 1:
                    derivatives(case.in_rows(True), case.factors, second=False)
        assert run.call_count > 100
    """
    options = "-O0 -Wall -Wextra -Werror -fsanitize=address,undefined"
    environment = {
        "CXX": f"g++ {options} -fno-sanitize-recover=all",
        "LD_PRELOAD": found.strip(),
        "ASAN_OPTIONS": "detect_leaks=0",
        "XDG_CACHE_HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, check=True
    )


@given(equations(), st.integers(0, 10**6))
def test_counts_of_matches(equation, seed):
    case = random_case(equation, seed, "sparse")
    cells = _Cells(case.packing, case.kind)
    assume(set(case.equation.partition("->")[0]) - set(case.terms[-1]) - {","})
    expected = case.expected(*(torch.ones(len(x), 1) for x in case.factors))
    assert_close(layer._count_matches(equation, cells, case.names), expected.long())


@both_ways
@pytest.mark.parametrize(
    "storage, arguments",
    [
        ("dense", (ORDER_3, [24], 8)),
        ("packed", (ORDER_3, [24, 3], 8)),
        ("dense", ("ab,bc,cd->ad", [64], 8)),
        ("packed", ("ab,bc->ac", [100, *[2] * 100], 8)),
        ("sparse", ("ab,bc->ac", [80], 32, [1])),
    ],
)
def test_memory_is_that_of_a_few_factors(storage, arguments, kernels):
    case = Case(*arguments)
    run = runner(case, storage, kernels)

    def step():
        torch.autograd.grad(run(*case.factors).sum(), case.factors)

    step()  # lists the tuples
    assert peak_bytes(step, "cpu") < 14 * max(x.nbytes for x in case.factors)


@both_ways
def test_a_hub_does_not_square_its_neighbours(kernels):
    """A star with one more edge has 6 closed walks of 3 steps, but 10^10 of 2."""
    case, leaves = Case("ab,bc->ac", [1], 8, [0, 1, 2]), torch.arange(1, 100_001)
    edges = torch.cat([torch.stack([0 * leaves, leaves]), torch.tensor([[1], [2]])], 1)
    edges = torch.cat([edges, edges.flip(0)], 1)
    sizes = {"n": [100_001], "m": [0]}
    case.kind.packed_axes = []
    packing = case.kind(sizes, dict.fromkeys(case.cells, edges))
    ones = torch.ones(edges.shape[1], 8, dtype=torch.float64)
    assert runner(case, "sparse", kernels)(ones, ones, packing=packing).sum() == 6 * 8


@both_ways
@pytest.mark.parametrize("equation, listed", [("ab,ab->", ()), ("ab,bc->", [0])])
def test_long_sums_keep_their_digits(equation, listed, kernels):
    case = Case(equation, [100 if listed else 1000], 1, listed, density=1)
    factors = [torch.full_like(x, 0.1).float() for x in case.factors]
    y = runner(case, "packed", kernels)(*factors)
    assert y.item() == pytest.approx(1e4, rel=1e-4)


@both_ways
@each_case
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_are_wide(name, dtype, kernels):
    case = Case(*CASES[name])
    run, scale = runner(case, name, kernels), 300.0 ** len(case.factors)
    factors = [(300 * x.detach()).to(dtype) for x in case.factors]
    expected = case.expected(*(x.double() for x in factors)) / scale
    assert_close(run(*factors, divisor=scale), expected.to(dtype))
    with torch.autocast("cpu", dtype):
        y = run(factors[0].float(), *factors[1:], divisor=scale)
    assert_close(y, expected.float())


@both_ways
@each_case
def test_transforms(name, kernels):
    case = Case(*CASES[name][:2], 1, *CASES[name][3:])

    def found(run):
        def loss(x):
            return run(x, *case.factors[1:]).sin().sum()

        x, func = case.factors[0], torch.func
        y = run(*case.factors)
        dys = torch.linspace(0, 1, 2 * y.numel()).view(2, *y.shape).double()
        with torch.autograd.forward_ad.dual_level():
            dual = loss(torch.autograd.forward_ad.make_dual(x, x.cos()))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        return (
            func.vmap(func.grad(loss))(torch.stack([x, 2 * x])),
            func.jacfwd(func.jacfwd(loss))(x),
            torch.autograd.grad(y, case.factors, dys, is_grads_batched=True),
            tangent,
        )

    assert_close(found(runner(case, name, kernels)), found(case.expected))


@each_case
def test_kernels_behave_as_plain_pytorch(name):
    case = Case(*CASES[name])
    run, (x, *others) = runner(case, name, True), case.factors
    expected = derivatives(case.expected, case.factors, second=False)
    assert_close(run(torch._neg_view(-x), *others), expected[0])
    assert_close(run(x.T.contiguous().T, *others).relu_(), expected[0].relu())

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            return function(*arguments, **(keywords or {}))

    with Watching(), kernel_runs() as calls:
        y = checkpoint(run, *case.factors, use_reentrant=False)
        assert not calls.called and not _runs_kernels(*case.factors)
    assert_close(torch.autograd.grad(y.sin().sum(), case.factors), expected[1])
    with pytest.raises((RuntimeError, ValueError)):
        run(x[1:], *others)
    with pytest.raises(RuntimeError):
        run(x[:, 1:], *others)
    y = run(hidden := x * 1, *others)
    hidden.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError):
        y.sum().backward()


def resized(name, growth):
    equation, sizes, *rest = CASES[name]
    return Case(equation, [n + growth for n in [*sizes, *sizes[:growth]]], *rest)


class Model(torch.nn.Module):
    def __init__(self, case, name, kernels):
        super().__init__()
        self.case, self.is_dense = case, "dense" in name
        self.run = case.in_rows(kernels)
        self.contract = native._contract_natively if kernels else many._contract_many

    def forward(self, factors, packing):
        if self.is_dense:
            return self.contract(self.case.equation, *factors).flatten(0, -2)
        return self.run(*factors, packing=packing)

    def arguments(self, case, factors):
        if self.is_dense:
            pairs = enumerate(factors)
            return [torch.stack(case.samples(i, x)) for i, x in pairs], None
        return list(factors), self.case.kind(case.sizes, case.cells)


@pytest.mark.parametrize(
    "name, kernels",
    [
        ("dense", False),
        ("dense order 3", False),
        ("packed", False),
        ("dense", True),
        ("messages", True),
    ],
)
def test_compile(name, kernels):
    torch.compiler.reset()
    model = Model(resized(name, 0), name, kernels)
    runner(model.case, name, kernels)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for growth in 1, 2:
        case = resized(name, growth)
        stance = "fail_on_recompile" if growth > 1 else "default"
        with torch.compiler.set_stance(stance), kernel_runs() as run:
            case.check_derivatives(lambda *x, c=case: compiled(*model.arguments(c, x)))
        assert run.call_count == kernels * len(case.terms)
    if kernels:  # the one back end with second derivatives
        twice = torch.compile(model, fullgraph=True, backend="eager")
        case.check_derivatives(lambda *x: twice(*model.arguments(case, x)), second=True)


@pytest.mark.parametrize("name", ["dense order 3", "packed", "triangles"])
@pytest.mark.parametrize("tool", ["export", "trace"])
def test_export_and_trace_serve_other_sizes(name, tool):
    model = Model(resized(name, 0), name, kernels=True)

    class WithPacking(torch.nn.Module):
        def forward(self, factors, sizes, cells):
            sizes, cells = {"n": sizes, "m": sizes}, dict(
                zip(model.case.cells, cells, strict=False)
            )
            return model(
                factors, None if model.is_dense else model.case.kind(sizes, cells)
            )

    def arguments(case):
        factors, _ = model.arguments(case, [x.detach() for x in case.factors])
        cells = [each.contiguous() for each in case.cells.values()] or [torch.ones(2)]
        return factors, torch.tensor(case.sizes["n"]), cells

    first, second = resized(name, 1), resized(name, 2)
    if tool == "trace":
        run = torch.jit.trace(WithPacking(), arguments(first))
    else:
        free = torch.utils._pytree.tree_map(
            lambda x: [torch.export.Dim.AUTO] * x.dim(), arguments(first)
        )
        program = torch.export.export(
            WithPacking(), arguments(first), dynamic_shapes=free
        )
        assert "permeq" not in str(program.graph)
        run = program.module()
    assert_close(run(*arguments(second)), second.expected(*second.factors))
