"""--backend cpp: the header against the oracle, and the manual's program."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import oracle
import pytest
import torch
from layers import assert_same, make_for, needs_compiler, samples_for
from native_checks import index_sets

from permeq_codegen import PermeqError, generate

pytestmark = pytest.mark.usefixtures("unformatted")
ROOT = Path(__file__).resolve().parents[2]
FLAGS = "-std=c++17 -O0 -Wall -Wextra -Werror -shared -fPIC -Wl,-Bsymbolic"
WRAPPER = """
#include <cstdlib>
#include "layer.hpp"
#include "layer.hpp"

static long count = 0;
void* operator new(std::size_t size) {{ return count++, std::malloc(size); }}
void* operator new(std::size_t size, std::align_val_t) {{
  return count++, std::aligned_alloc(64, size / 64 * 64 + 64);
}}
void operator delete(void* data) noexcept {{ std::free(data); }}
void operator delete(void* data, std::size_t) noexcept {{ std::free(data); }}
void operator delete(void* data, std::align_val_t) noexcept {{ std::free(data); }}

using Made = Layer<3, 21>;
extern "C" Made* make(float** p) {{ return new Made({arguments}); }}
extern "C" long forward(Made* layer, float* x, long* n, float* y) {{
  count = 0;
  layer->forward(x, {sizes}, y);
  return count;
}}
extern "C" void op(int row, float* x, long* n, float* y) {{
  const decltype(&{first}) ops[] = {{{ops}}};
  ops[row](x, {sizes}, y);
}}
"""


def pointer(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


@pytest.mark.parametrize(
    "compiler, signature, options, settings, more",
    [
        ("clang++", "[n,n]", {"factorized": True, "exponents": True}, {}, ", 2.5"),
        ("g++", "[n,n,n]", {"symmetric": "output"}, {}, ""),
        (
            "clang++",
            "[n,m] -> [m,n,n]",
            {},
            {"aggregation": "sum", "reference_n": {"n": 2, "m": 5}},
            ", Made::Aggregation::sum, 2, 5",
        ),
        ("g++", "[] -> [n]", {}, {"bias": False}, ", nullptr"),
    ],
)
def test_the_header_equals_the_oracle(
    compiler, signature, options, settings, more, tmp_path
):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    settings = settings | ({"typical_n": 2.5} if "exponents" in options else {})
    layer = make_for(signature, (3, 21), settings, torch.float32, **options)
    sets, state = index_sets(layer), layer.state_dict()
    order = "weight in_scale in_mix out_scale out_mix bias exponent"
    parameters = [state[name] for name in order.split() if name in state]
    functions = layer.forward.__globals__["OPS"].values()
    ops = [f"Layer_ops::{function.__name__}<3>" for function in functions]
    header = generate(signature=signature, backend="cpp", class_name="Layer", **options)
    assert max(map(len, header.splitlines()[3:])) <= 88
    (tmp_path / "layer.hpp").write_text(header)
    wrapper = WRAPPER.format(
        arguments=", ".join(f"p[{at}]" for at in range(len(parameters))) + more,
        sizes=", ".join(f"n[{at}]" for at in range(len(sets))),
        first=ops[0],
        ops=", ".join(ops),
    )
    command = [compiler, *FLAGS.split(), "-xc++", "-", "-o", "layer.so"]
    subprocess.run(command, input=wrapper, text=True, cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "layer.so"))
    library.make.restype = ctypes.c_void_p
    addresses = torch.tensor([parameter.data_ptr() for parameter in parameters])
    made = ctypes.c_void_p(library.make(pointer(addresses)))

    largest = -1
    for n in 2, 5, 0, 1, 4, 3, 5, 3:
        sizes = {name: n + at for at, name in enumerate(sets)}
        given = torch.tensor(list(sizes.values()))
        x = samples_for(layer, sizes, (1,), torch.float32)
        masks = {name: torch.ones(1, size) for name, size in sizes.items()}
        expected = oracle.layer_outputs(layer, x, masks)[""].float()
        y = torch.full(expected.shape, torch.nan)
        allocations = library.forward(made, *map(pointer, (x[""], given, y)))
        assert_same(y, expected.detach(), 1e-3)
        assert bool(allocations) == (n > largest)
        largest = max(largest, n)

    keywords = {"n": n} if signature.startswith("[]") else {}
    for row, function in enumerate(functions):
        expected = function(x[""], **keywords)
        y = torch.full(expected.shape, torch.nan)
        library.op(row, *map(pointer, (x[""], given, y)))
        assert_same(y, expected, 1e-5)


@needs_compiler
def test_the_manuals_program_prints_what_it_says(cli, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "cpp.md").read_text()
    blocks = re.findall(r"^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    commands, training, program, building, printed = blocks[:5]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for command in commands.splitlines():
        assert cli(*command.split()[1:]).exit_code == 0
    try:
        exec(training, {})
    finally:
        sys.modules.pop("layer", None)
    Path("main.cpp").write_text(program)
    done = subprocess.run(["sh", "-ec", building], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (printed, "")


USE = """#include <cmath>
#include "{header}"
using Made = PermEq2to2<{channels}>;
Made* make_{name}() {{
  std::vector<float> w(Made::kOps * 35 * 60);
  for (std::size_t i = 0; i < w.size(); i++) w[i] = std::cos(i);
  return std::make_unique<Made>(w.data(), nullptr).release();
}}
double {name}(Made* layer) {{
  std::vector<float> x(49 * 60), y(49 * 60);
  for (std::size_t i = 0; i < x.size(); i++) x[i] = std::sin(i * i);
  layer->forward(x.data(), 7, y.data());
  return y[60] + y[700];
}}
double {name}() {{ return {name}(make_{name}()); }}
"""
MAIN = '#include <cstdio>\ndouble a(), b();\nint main() { printf("%f %f", a(), b()); }'


def shell(command, folder):
    return subprocess.run(
        command, shell=True, cwd=folder, capture_output=True, text=True
    )


@needs_compiler
@pytest.mark.parametrize(
    "ops, channels, flags",
    [("ab->ba", "35, 60", ""), ("ab->ab", "60, 35", "-march=native")],
    ids=["another layer of the same name", "other flags"],
)
def test_linked_objects_keep_their_kernels(ops, channels, flags, tmp_path):
    for name, op, widths in ("a", "ab->ab", "35, 60"), ("b", ops, channels):
        (tmp_path / f"{name}.hpp").write_text(generate(2, 2, backend="cpp", ops=op))
        source = USE.format(header=f"{name}.hpp", name=name, channels=widths)
        (tmp_path / f"{name}.cpp").write_text(source)
    (tmp_path / "main.cpp").write_text(MAIN)
    build = f"c++ -std=c++17 -c a.cpp main.cpp && c++ -std=c++17 {flags} -c b.cpp"
    assert shell(build, tmp_path).returncode == 0

    def expected(op, widths):
        c, d = map(int, widths.split(","))
        x = torch.arange(49.0 * c, dtype=torch.float64).square().sin().view(7, 7, c)
        w = torch.arange(c * d, dtype=torch.float64).cos().view(c, d)
        y = (torch.einsum(op.replace("->", "z->") + "z", x) @ w).flatten()
        return pytest.approx((y[60] + y[700]).item(), abs=1e-3)

    for objects in "a.o b.o", "b.o a.o":
        printed = shell(f"c++ main.o {objects} && ./a.out", tmp_path).stdout.split()
        found = [float(word) for word in printed]
        assert found == [expected("ab->ab", "35, 60"), expected(ops, channels)]
    both = shell("c++ -E -include a.hpp b.hpp", tmp_path)
    assert ("Another header has a class" in both.stderr) == (ops != "ab->ab")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_strict_flags_and_no_exceptions(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    main = """int main(int count, char**) {
      float w[15] = {2}, x = 3, y;
      PermEq2to2<1, 1>(w, nullptr).forward(&x, count > 1 ? -1 : 1, &y);
      return int(y);
    }"""
    (tmp_path / "main.cpp").write_text(generate(2, 2, backend="cpp") + main)
    flags = "-std=c++17 -O3 -Wall -Wextra -Werror -fno-exceptions"
    done = shell(f"{compiler} {flags} main.cpp && ./a.out", tmp_path)
    assert (done.returncode, done.stderr) == (6, "")
    assert "n cannot be negative" in shell("./a.out negative", tmp_path).stderr


@pytest.mark.parametrize("name", ["layer", "MLP", "ENCODER", "_Layer", "layer_t"])
def test_names_that_only_resemble_the_librarys_are_taken(name):
    assert f"class {name} {{" in generate(1, 0, backend="cpp", class_name=name)


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"layout": "channels-first"}, "channels last"),
        ({"storage": "packed"}, "dense tensors only"),
        ({"signature": "[n,n,n,n] -> []"}, "up to order 3"),
        ({"class_name": "union"}, "collides"),
        ({"class_name": "Kernels"}, "collides"),
        *(({"class_name": name}, "collides") for name in ("index", "FILE", "sinf")),
    ],
)
def test_refusals(options, reason):
    with pytest.raises(PermeqError, match=reason):
        generate(**{"signature": "[n,n]", "backend": "cpp", **options})
