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
from permeq_codegen.spec.layer import layer_spec

pytestmark = pytest.mark.usefixtures("unformatted")
ROOT = Path(__file__).resolve().parents[2]
FLAGS = "-std=c++17 -O0 -Wall -Wextra -Werror -shared -fPIC -Wl,-Bsymbolic"
UNREAD = "unread[*]->pair[*], unread[*]->node[*]"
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

using Made = Layer<{channels}>;
extern "C" Made* make(float** p) {{ return new Made({arguments}); }}
extern "C" long forward(Made* layer, float** x, long* n, float** y) {{
  count = 0;
  layer->forward({inputs}, {sizes}, {outputs});
  return count;
}}
extern "C" void op(int row, float** x, long* n, float* y) {{
{ops}
}}
"""


def pointer(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def pointers(tensors):
    addresses = [tensor.data_ptr() for tensor in tensors]
    return (ctypes.c_void_p * len(addresses))(*addresses)


def listed(array, count):
    return ", ".join(f"{array}[{at}]" for at in range(count))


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
        ("g++", "[n,n]", {"basis": "orbit", "symmetric": "output"}, {}, ""),
        (
            "clang++",
            "node[n], pair[n,m], unread[m], graph[] -> pair[n,m], node[n]",
            {"basis": "orbit", "factorized": True, "exclude_ops": UNREAD},
            {},
            "",
        ),
        ("g++", "left[n,n] * gate[n,n], left[n,n] -> [n,n]", {}, {}, ""),
        (
            "clang++",
            "a[n,n] * b[n,m] * gate[m,n] -> y[n,n], z[]",
            {"prime": True},
            {"aggregation": "sum", "reference_n": {"n": 2, "m": 5}},
            ", Made::Aggregation::sum, 2, 5",
        ),
    ],
)
def test_the_header_equals_the_oracle(
    compiler, signature, options, settings, more, tmp_path
):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    settings = settings | ({"typical_n": 2.5} if "exponents" in options else {})
    selection = layer_spec(signature=signature, **options).selection
    inputs, outputs = selection.signature.inputs, selection.signature.outputs
    widths = {x.name: 1 if x.name == "gate" else 3 for x in inputs}
    channels = widths.get("", widths), 21
    layer = make_for(signature, channels, settings, torch.float32, **options)
    sets, parameters = index_sets(layer), list(layer.state_dict().values())
    functions, terms = layer.forward.__globals__["OPS"], selection.terms
    sizes = listed("n", len(sets))
    ops = [
        f"if (row == {row}) Layer_ops::{term.function_name}<3>"
        f"({listed('x', len(term.pair.source.operands))}, {sizes}, y);"
        for row, term in enumerate(terms)
    ]
    header = generate(signature=signature, backend="cpp", class_name="Layer", **options)
    assert max(map(len, header.splitlines()[3:])) <= 88
    (tmp_path / "layer.hpp").write_text(header)
    wrapper = WRAPPER.format(
        channels=", ".join(map(str, [*widths.values(), *[21] * len(outputs)])),
        arguments=listed("p", len(parameters)) + more,
        inputs=listed("x", len(inputs)),
        sizes=sizes,
        outputs=listed("y", len(outputs)),
        ops="\n".join(ops),
    )
    command = [compiler, *FLAGS.split(), "-xc++", "-", "-o", "layer.so"]
    subprocess.run(command, input=wrapper, text=True, cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "layer.so"))
    library.make.restype = ctypes.c_void_p
    made = ctypes.c_void_p(library.make(pointers(parameters)))

    largest = -1
    for n in 2, 5, 0, 1, 4, 3, 5, 3:
        sizes = {name: n + at for at, name in enumerate(sets)}
        given = torch.tensor(list(sizes.values()))
        x = samples_for(layer, sizes, (1,), torch.float32)
        masks = {name: torch.ones(1, size) for name, size in sizes.items()}
        expected = [y.float() for y in oracle.layer_outputs(layer, x, masks).values()]
        ys = [torch.full(y.shape, torch.nan) for y in expected]
        allocations = library.forward(
            made, pointers(x.values()), pointer(given), pointers(ys)
        )
        assert_same(ys, [y.detach() for y in expected], 1e-3)
        assert bool(allocations) == (n > largest)
        largest = max(largest, n)

    keywords = {"n": n} if signature.startswith("[]") else {}
    keywords = keywords if selection.signature.is_plain else {"n": sizes}
    for row, term in enumerate(terms):
        shapes = ([*map(sizes.get, x.sets), 3] for x in term.pair.source.operands)
        factors = list(map(torch.randn, shapes))
        expected = functions[term.name](*factors, **keywords)
        y = torch.full(expected.shape, torch.nan)
        library.op(row, pointers(factors), pointer(given), pointer(y))
        assert_same(y, expected, 1e-4)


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
