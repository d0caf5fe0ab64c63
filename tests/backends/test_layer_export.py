"""torch.compile, torch.export and ONNX, with batch and n left open."""

import onnxruntime
import pytest
import torch
from layers import assert_same, make, needs_compiler, sample, with_gradients
from torch._dynamo.testing import CompileCounterWithBackend

VARIANTS = {
    "2to2": (2, 2, {}),
    "tuned": (2, 2, {"tuned": True}),
    "3to3-tuned": (3, 3, {"tuned": True}),
    "orbit": (2, 2, {"basis": "orbit", "layout": "channels-first"}),
    "max": (2, 1, {"settings": {"aggregation": "max"}}),
    "published": (
        2,
        2,
        {"factorized": True, "exponents": True, "settings": {"typical_n": 6}},
    ),
    "subset": (1, 2, {"ops": "a->ba", "symmetric": "output"}),
}
# Compiling is slow, so only those that scale by n in their own way go both ways.
CASES = [(v, True) for v in VARIANTS if v != "3to3-tuned"]
CASES += [(v, False) for v in ("2to2", "orbit", "published")]


def build(variant):
    k1, k2, options = VARIANTS[variant]
    return make(k1, k2, dtype=torch.float32, **options)


def inputs(layer, batch, n, masked):
    x = sample(layer, n, (batch,))
    return (x, torch.rand(batch, n) < 0.7) if masked else (x,)


def dynamic_shapes(layer, masked):
    batch, n = torch.export.Dim("batch"), torch.export.Dim("n")
    first = 2 if layer.layout == "channels-first" else 1
    x = {0: batch} | dict.fromkeys(range(first, first + layer.k1), n)
    return (x, {0: batch, 1: n}) if masked else (x,)


@pytest.mark.parametrize(
    "variant, masked, backend",
    [
        pytest.param("tuned", True, "inductor", marks=needs_compiler),
        *[(*case, "aot_eager") for case in CASES],
    ],
)
def test_one_compilation_serves_every_n(variant, backend, masked):
    torch.compiler.reset()
    layer, counter = build(variant), CompileCounterWithBackend(backend)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=counter)
    for n in 5, 6, 9:
        x, *mask = inputs(layer, 4, n, masked)
        actual, expected = (
            with_gradients(layer, lambda x, f=f, mask=mask: f(x, *mask), x)
            for f in (compiled, layer)
        )
        assert_same(actual, expected, 1e-3)
    assert counter.frame_count == 1


@pytest.mark.parametrize("variant, masked", [*CASES, ("3to3-tuned", False)])
def test_export_and_onnx_run_at_another_size(variant, masked):
    layer = build(variant).eval()
    example, shapes = inputs(layer, 4, 5, masked), dynamic_shapes(layer, masked)
    program = torch.export.export(layer, example, dynamic_shapes=shapes)
    model = torch.onnx.export(
        layer, example, dynamic_shapes=shapes, dynamo=True, verbose=False
    )
    session = onnxruntime.InferenceSession(model.model_proto.SerializeToString())
    for batch, n in (3, 7), (1, 2):
        other = inputs(layer, batch, n, masked)
        assert_same(program.module()(*other), layer(*other), 1e-4)
        feed = {
            slot.name: t.numpy()
            for slot, t in zip(session.get_inputs(), other, strict=True)
        }
        assert_same(torch.from_numpy(session.run(None, feed)[0]), layer(*other), 1e-4)
