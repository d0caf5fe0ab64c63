"""What is special to the C++ kernels: `python -m benchmarks.native PART`."""

import argparse
import ctypes
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from permeq_codegen import generate, load
from permeq_codegen.backends.native.groups import irreps
from permeq_codegen.program.blocks import blocks
from permeq_codegen.program.lower import lower
from permeq_codegen.spec.layer import layer_spec

from .cases import CASES, MAIN, RAGGED, Case
from .measure import best_seconds, peak_bytes
from .workload import Contender, Workload

Row = dict[str, str]
_CASES = [*MAIN, "molecule", "weights", "small_odd2", *RAGGED]
_VECTORS = Path(__file__).resolve().parents[1] / "templates/runtime/native/vectors.hpp"
_EXPORT = 'extern "C" __attribute__((visibility("default")))'
_PEAK = f"""using Real = float;
#include "{_VECTORS}"
static void spin(void* given) {{
  const float* data = static_cast<float*>(given);
  Simd<kLanes>::Vector total[12], factor = load(data);
#pragma GCC unroll 12
  for (int i = 0; i < 12; i++) total[i] = load(data + i * kLanes);
  for (int round = 0; round < 1000000; round++)
#pragma GCC unroll 12
    for (int i = 0; i < 12; i++) total[i] = total[i] * factor + factor;
#pragma GCC unroll 12
  for (int i = 0; i < 12; i++) asm volatile("" : : "m"(total[i]));
}}
using Fork = void (*)(void (*)(void*), void*, unsigned, unsigned);
{_EXPORT} int multiply(Fork fork, unsigned threads) {{
  float data[12 * kLanes] = {{}};
  fork(spin, data, threads, 0);
  return 1000000 * 12 * kLanes;
}}"""

_FIRST_STEP = """
import os, time, torch
from permeq_codegen import generate, load
from permeq_codegen.api import import_source
from permeq_codegen.cli import main
from click.testing import CliRunner
def network(options):
    text = CliRunner().invoke(main, f"network --native {{options}}".split()).stdout
    return import_source(text)
{}
began, before = time.perf_counter(), sum(os.times()[2:4])
step().sum().backward()
print(f"{{time.perf_counter() - began:.1f}} {{sum(os.times()[2:4]) - before:.1f}}")
"""
_MODELS = {
    "ten 2→2 layers": """
Layer, widths = load(2, 2, native=True).PermEq2to2, range(16, 97, 8)
model = torch.nn.Sequential(*map(Layer, widths, widths[1:]))
step = lambda: model(torch.randn(2, 5, 5, 16))""",
    "three molecule layers": """
Layer = load(signature="node[n], edge[n,n], graph[]", native=True).PermEqLayer
widths = [(9, 4, 1), (64, 32, 16), (96, 48, 24), (32, 8, 8)]
widths = [dict(zip(["node", "edge", "graph"], each)) for each in widths]
model = torch.nn.Sequential(*map(Layer, widths, widths[1:]))
x = dict(node=torch.randn(5, 9), edge=torch.randn(5, 5, 4), graph=torch.randn(1))
step = lambda: model(x)["graph"]""",
    "GraphNetwork, order 3": """
model = network("--data graph --order 3").GraphNetwork(9, 4, 32, 1)
edges = torch.tensor([[0, 1], [1, 2]])
step = lambda: model(torch.randn(3, 9), edges, torch.randn(2, 4))""",
}


def _library(source: str) -> ctypes.CDLL:
    """Built as a native file builds its kernels."""
    library: ctypes.CDLL | None = load(0, 0, native=True)._compiled(source)
    if library:
        return library
    raise SystemExit("The kernels would not run: see the warning above.")


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


@cache
def machine_limits(threads: int) -> tuple[float, float]:
    """Multiply-adds a second from registers, and bytes a second moved by a copy."""
    fork = ctypes.c_void_p(load(0, 0, native=True)._thread_pool()[0])
    multiply = partial(_library(_PEAK).multiply, fork, threads)
    source, target = torch.zeros(2, 2**25)
    steps = {"multiply": multiply, "copy": partial(target.copy_, source)}
    taken = best_seconds(steps, 0.7)
    limits = threads * multiply() / taken["multiply"], 2 * source.nbytes / taken["copy"]
    print(
        f"{threads} threads: {limits[0] / 5e8:.0f} GFLOPS, {limits[1] / 1e9:.1f} GB/s"
    )
    return limits


def least_work(case: Case) -> tuple[float, float]:
    """A step's multiply-adds in the Fourier basis, and the bytes that it must move."""
    schedule = lower(layer_spec(signature=case.signature)).schedule
    sizes = Workload(case).n

    def cells(sets: tuple[str, ...]) -> int:
        if case.smallest:
            return sum(n ** len(sets) for n in case.sample_sizes)
        return case.batch * math.prod(sizes[name] for name in sets)

    matrix, multiplies, weights = case.in_channels * case.out_channels, 0.0, 0
    for block in blocks(schedule):
        dimensions = [len(irrep[0]) for irrep in irreps(block.degree)]
        each = matrix * len(block.operands) * len(block.results)
        images = math.factorial(block.degree)
        multiplies += cells(block.sets) * each * sum(d**3 for d in dimensions) / images
        weights += each * images
    x = sum(cells(x.type.sets) for x in schedule.inputs if not x.type.rows)
    x *= case.in_channels
    y = sum(cells(y.type.sets) for y in schedule.results) * case.out_channels
    # Both passes read x and the weights. y and each gradient move once.
    return 3 * multiplies, 4 * (3 * x + 2 * y + 3 * weights)


def _native(work: Workload, flags: str = "", **options: Any) -> Contender:
    with mock.patch.dict(os.environ, CXX=f"{os.environ.get('CXX', 'c++')} {flags}"):
        # Another line length gives another file, which has not compiled anything yet.
        return work.ours(native=True, line_length=200 + len(flags), **options)


def speed(names: list[str], seconds: float, threads: list[int]) -> Iterator[Row]:
    """A training step: in nn.Linear's time, and the rivals in the kernels' time."""
    for name in names or _CASES:
        work = Workload(case := CASES[name])
        field = {"linear": work.linear(), "native": _native(work)}
        field["avx2"] = _native(work, "-mno-avx512f")
        if name in MAIN and MAIN[name].k1 == 3:
            field["tuned"] = work.ours(tuned=True)
        if name in ("jets2", "pelican_block"):
            field["PELICAN's"] = _native(work, factorized=True, exponents=True)
        for count in threads:
            torch.set_num_threads(count)
            pairs = zip(least_work(case), machine_limits(count), strict=True)
            compute, memory = (amount / rate for amount, rate in pairs)
            taken = best_seconds({key: c.train for key, c in field.items()}, seconds)
            ours, linear, avx2 = map(taken.pop, ["native", "linear", "avx2"])
            bound = "multiplies" if compute > memory else "memory"
            yield {
                "case": name,
                "threads": str(count),
                "ms": f"{1e3 * ours:.3g}",
                "× nn.Linear": f"{ours / linear:.2f}",
                "AVX2 × nn.Linear": f"{avx2 / linear:.2f}",
                "of the limit": f"{max(compute, memory) / ours:.0%} ({bound})",
                "rivals": ", ".join(f"{k} {t / ours:.2f}" for k, t in taken.items()),
            }


def start(names: list[str], *_: object) -> Iterator[Row]:
    """The first use, with an empty cache and with a copy of the full one."""
    for name in names or ["jets2", "sets2", "graph3", "sets3"]:
        work, row = Workload(CASES[name]), {"case": name}
        with tempfile.TemporaryDirectory() as folder:
            for home in "compile", "load":
                if home == "load":
                    shutil.copytree(f"{folder}/compile", f"{folder}/load")
                layer: Any = work.layer(native=True)
                layer.forward.__globals__["_native"].entries.clear()
                x = work.x
                with mock.patch.dict(os.environ, XDG_CACHE_HOME=f"{folder}/{home}"):
                    began = time.perf_counter()
                    assert layer.uses_native(x)
                    row[f"{home}, ms"] = f"{1e3 * (time.perf_counter() - began):.0f}"
        yield row


def first_step(*_: object) -> Iterator[Row]:
    """Whole models with an empty cache. PYTHONPATH may name another checkout."""
    for name, setup in _MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            script, home = _FIRST_STEP.format(setup), {"XDG_CACHE_HOME": folder}
            command = [sys.executable, "-P", "-c", script]
            output = subprocess.check_output(command, env=os.environ | home, text=True)
        wall, compiler = output.split()
        yield {"model": name, "first step, s": wall, "compiler's CPU time, s": compiler}


def memory(names: list[str], *_: object) -> Iterator[Row]:
    """A step's peak, scratch memory included, over x, y and their gradients."""
    for name in names or ["jets2", "graph2"]:
        work = Workload(CASES[name])
        contender = _native(work)
        contender.train()
        entries = contender.module.forward.__globals__["_native"].entries
        answers: list[int] = []

        def recorded(run: Any, *given: bytes, to: Any = answers) -> Any:
            to.append(run(*given))
            return to[-1]

        spies = {key: partial(recorded, entry) for key, entry in entries.items()}
        with mock.patch.dict(entries, spies):
            tensors = peak_bytes(contender.train, "cpu")
        given = sum(t.nbytes for t in tree_leaves([work.x, contender.gradients]))
        peak = given + tensors + max(answers[1:])  # the first is a size, not scratch
        yield {"case": name, "MB": f"{peak / 1e6:.1f}", "×": f"{peak / given / 2:.2f}"}


def header(names: list[str], seconds: float, *_: object) -> Iterator[Row]:
    """One sample on one thread. ONNX Runtime gets a fixed n, and bound buffers."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name in names or ["tiny2", "sets2", "jets2", "pelican_block"]:
        case = CASES[name]
        n, channels = max(case.sample_sizes), (case.in_channels, case.out_channels)
        layer = load(signature=case.signature, class_name="Layer").Layer(*channels)
        torch.nn.init.normal_(layer.bias)
        x = torch.randn(*[n] * layer.k1, channels[0])
        ours, theirs = torch.empty(2, *[n] * layer.k2, channels[1])
        forward = _library(
            generate(signature=case.signature, class_name="Layer", backend="cpp")
            + f"""{_EXPORT}
            void forward(float* w, float* b, float* x, int n, float* y) {{
              static Layer<{channels[0]}, {channels[1]}> layer(w, b);
              layer.forward(x, n, y);
            }}"""
        ).forward
        arguments = *map(_address, (layer.weight, layer.bias, x)), n, _address(ours)
        exported = torch.onnx.export(layer.eval(), (x,), dynamo=True, verbose=False)
        assert exported is not None
        model = exported.model_proto.SerializeToString()
        session = onnxruntime.InferenceSession(model, options)
        bound, wrap = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
        bound.bind_ortvalue_input(session.get_inputs()[0].name, wrap(x.numpy()))
        bound.bind_ortvalue_output(session.get_outputs()[0].name, wrap(theirs.numpy()))
        steps: dict[str, Callable[[], object]] = {
            "header": partial(forward, *arguments),
            "ONNX Runtime": partial(session.run_with_iobinding, bound),
        }
        taken = best_seconds(steps, seconds)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
        yield {
            "n, channels": f"{n}, {channels[0]}→{channels[1]}",
            **{f"{key}, µs": f"{1e6 * value:.0f}" for key, value in taken.items()},
            "faster by": f"{taken['ONNX Runtime'] / taken['header']:.1f}",
        }


def main() -> None:
    parts: list[Callable[..., Iterator[Row]]] = [
        speed,
        start,
        first_step,
        memory,
        header,
    ]
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser("python -m benchmarks.native", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=by_name)
    parser.add_argument("--cases", nargs="+", choices=_CASES)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each contender")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1])
    args = parser.parse_args()
    for part in map(by_name.__getitem__, args.parts):
        print(f"\n{part.__doc__}\n")
        for number, row in enumerate(part(args.cases, args.seconds, args.threads)):
            heading = [row, ["---"] * len(row)] * (number == 0)
            for line in [*heading, row.values()]:
                print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
