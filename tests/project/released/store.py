"""How version_1.zip was made, in a checkout of that release (commit e440c2a).

Never make it again. For a later release, run this there and add another file.
"""

import importlib
import io
import subprocess
import sys
import tempfile
import zipfile

import torch

ORBIT = "--k1 2 --k2 2 --basis orbit"
MODELS = [
    ("--k1 2 --k2 2", "PermEq2to2(2, 3)", (3, 3, 2)),
    ("--k1 2 --k2 1", "PermEq2to1(2, 3, False, aggregation='max')", (3, 3, 2)),
    ("--k1 0 --k2 2", "PermEq0to2(2, 3)", (2,)),
    ("--k1 2 --k2 2 --tuned", "PermEq2to2(2, 3)", (3, 3, 2)),
    ("--k1 3 --k2 3 --tuned", "PermEq3to3(1, 1)", (3, 3, 3, 1)),
    (ORBIT, "PermEq2to2(2, 3)", (3, 3, 2)),
    (
        f"{ORBIT} --tuned --ops ab->ab,ab->cd",
        "PermEq2to2(2, 3, aggregation='sum', reference_n=4)",
        (3, 3, 2),
    ),
    (
        "--k1 2 --k2 2 --symmetric output --layout channels-first --class-name Mine",
        "Mine(2, 3)",
        (2, 3, 3),
    ),
    ("network --order 1", "SetNetwork(2, 2, 1)", (3, 2)),
    ("network --order 2", "SetNetwork(2, 2, 1)", (3, 2)),
    ("network --order 2 --tuned", "SetNetwork(2, 2, 1, layers=1)", (3, 2)),
    ("rlc --data set", "RSetC(2, hidden_channels=3)", (3, 2)),
    ("rlc --data graph", "RGraphC(2, hidden_channels=3)", (3, 3, 2)),
]


def saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def store(archive, folder):
    mask = torch.tensor([[True, True, True], [False, True, True]])
    for number, (command, call, shape) in enumerate(MODELS):
        name = f"vendored_{number}"
        generate = [sys.executable, "-m", "permeq_codegen", *command.split()]
        subprocess.run([*generate, "-o", f"{folder}/{name}.py"], check=True)
        importlib.invalidate_caches()
        torch.manual_seed(0)
        model = eval(call, vars(importlib.import_module(name))).double().eval()
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.7)
        x = torch.randn(2, *shape, dtype=torch.float64)
        torch.manual_seed(0)
        run = {"x": x, "mask": mask, "y": model(x, mask).detach()}
        run |= {"command": command, "call": call, "state": model.state_dict()}
        archive.writestr(f"{name}.pt", saved(run))
        archive.writestr(f"{name}.pickle", saved(model))


if __name__ == "__main__":
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        sys.path.append(folder)
        store(archive, folder)
