"""The stability promise: a stored checkpoint means the same in every release.

Never regenerate stability.json. If a test here fails, users' checkpoints would
break. To freeze another option set, add a case and leave the others as they are.
"""

import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import oracle
import pytest
import torch

from permeq_codegen import load
from permeq_codegen.spec.selection import select

STORED = json.loads(Path(__file__).with_name("stability.json").read_text())
CHECKPOINTS = pytest.mark.parametrize(
    "case", STORED["checkpoints"].values(), ids=STORED["checkpoints"]
)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def assert_stored_outputs(case, output):
    mask = torch.tensor(case["mask"], dtype=torch.bool)
    for run in case["runs"]:
        y = output(run["arguments"], tensor(case["x"]), mask)
        torch.testing.assert_close(y, tensor(run["y"]), rtol=0, atol=1e-9)


@CHECKPOINTS
@pytest.mark.parametrize("tuned", [False, True])
def test_a_stored_checkpoint_gives_its_stored_outputs(case, tuned):
    module = load(**case["options"], tuned=tuned, class_name="Layer")
    assert list(module.OPS) == case["ops"].split()
    assert list(module.BIAS_PATTERNS) == case["biases"]

    def output(arguments, x, mask):
        layer = module.Layer(*case["channels"], dtype=torch.float64, **arguments)
        layer.load_state_dict({key: tensor(case[key]) for key in ("weight", "bias")})
        return layer(x, mask)

    assert_stored_outputs(case, output)


@CHECKPOINTS
def test_the_stored_outputs_are_right(case):
    layer = {"basis": "diagram", "layout": "channels-last", "symmetric": None}
    layer |= case["options"] | {"reference_n": None}
    layer |= {"op_names": case["ops"].split(), "bias_patterns": case["biases"]}
    layer |= {key: tensor(case[key]) for key in ("weight", "bias")}

    def output(arguments, x, mask):
        return oracle.layer_output(SimpleNamespace(**layer | arguments), x, mask)

    assert_stored_outputs(case, output)


def order_digest(symmetric):
    """A digest of the op and bias order of every layer with k1 + k2 <= 7."""
    digest = hashlib.sha256()
    for total in range(1, 8):
        for k1 in range(total + 1):
            selection = select(k1, total - k1, symmetric=symmetric)
            names = [*map(str, selection.ops), *selection.bias_names]
            digest.update(" ".join(names).encode() + b"\n")
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("symmetric", [None, "input", "output", "both"])
def test_the_order_of_larger_layers(symmetric):
    assert order_digest(symmetric) == STORED["orders"][symmetric or "none"]
