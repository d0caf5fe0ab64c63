"""How version_2.zip was made, in a checkout of that release (commit 5a65edd).

Never make it again. For a later release, run this there and add another file.
"""

import importlib
import io
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import torch

# Each output's name is that of the module which its pickles name.
SETTINGS = """\
[tool.permeq]
layer = [
  { k1 = 2, k2 = 2, storage = "packed", output = "packed.py" },
  { k1 = 2, k2 = 2, storage = "packed", native = true, output = "packed_native.py" },
  { k1 = 2, k2 = 1, storage = "packed", factorized = true, exponents = true, output = "pelican.py" },
  { k1 = 3, k2 = 2, storage = "sparse", symmetric = "output", output = "triples.py" },
  { signature = "node[n], edge[n,n]", storage = "sparse", output = "edges.py" },
  { signature = "[user,item]", storage = "sparse", basis = "orbit", output = "rated.py" },
  { signature = "node[n], edge[n,n], graph[]", output = "named.py" },
  { k1 = 2, k2 = 2, native = true, output = "dense_native.py" },
  { k1 = 2, k2 = 2, tuned = true, basis = "orbit", output = "dense_tuned.py" },
]
network = [
  { data = "graph", order = 1, output = "graphs_1.py" },
  { data = "graph", order = 2, product = true, output = "graphs_2.py" },
  { data = "graph", order = 3, product = true, output = "graphs_3.py" },
  { order = 2, tuned = true, output = "sets.py" },
]
"""  # noqa: E501
EDGES = "torch.tensor([[0, 2, 1, 3, 4], [1, 2, 0, 4, 4]])"
TRIPLES = "torch.tensor([[0, 2, 1, 3], [1, 2, 0, 4], [1, 0, 2, 3]])"
MASK = "torch.tensor([[True, True, True], [False, True, True]])"
GRAPHS = f"x(5, 2), {EDGES}, x(5, 1), torch.tensor([0, 0, 0, 1, 1])"
MODELS = {
    "packed": ("PermEq2to2(2, 3)", "x(13, 2), Packing([3, 0, 2])"),
    "packed_native": ("PermEq2to2(2, 3)", "x(13, 2), Packing([3, 2])"),
    "pelican": ("PermEq2to1(2, 3, typical_n=4)", "x(13, 2), Packing([3, 2])"),
    "triples": (
        "PermEq3to2(2, 1, aggregation='max')",
        f"x(4, 2), Packing([3, 2], {TRIPLES}, {EDGES})",
    ),
    "edges": (
        "PermEqLayer(2, 3)",
        f"dict(node=x(5, 2), edge=x(5, 2)), Packing([3, 2], dict(edge={EDGES}))",
    ),
    "rated": (
        "PermEqLayer(2, 3, aggregation='sum', reference_n=dict(user=2))",
        f"x(5, 2), Packing(dict(user=[5], item=[6]), {EDGES}, {EDGES}.flip(0)[:, :3])",
    ),
    "named": (
        "PermEqLayer(2, 1)",
        f"dict(node=x(2, 3, 2), edge=x(2, 3, 3, 2), graph=x(2, 2)), {MASK}",
    ),
    "dense_native": ("PermEq2to2(2, 3)", f"x(2, 3, 3, 2), {MASK}"),
    "dense_tuned": ("PermEq2to2(2, 3)", f"x(2, 3, 3, 2), {MASK}"),
    "graphs_1": ("GraphNetwork(2, 1, 2, 1)", GRAPHS),
    "graphs_2": ("GraphNetwork(2, 1, 2, 1)", GRAPHS),
    "graphs_3": ("GraphNetwork(2, 1, 2, 1, layers=1)", GRAPHS),
    "sets": ("SetNetwork(2, 2, 1)", f"x(2, 3, 2), {MASK}"),
}


def saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def random(*shape):
    return torch.randn(shape, dtype=torch.float64)


def store(archive, folder):
    settings = Path(folder, "settings.toml")
    settings.write_text(SETTINGS)
    sync = [sys.executable, "-m", "permeq_codegen", "sync", "--config", settings]
    subprocess.run(sync, check=True)
    archive.writestr(settings.name, SETTINGS)
    for name, (call, given) in MODELS.items():
        names = vars(importlib.import_module(name)) | {"x": random}
        torch.manual_seed(0)
        model, arguments = eval(call, names).double(), eval(given, names)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.7)
        model(*arguments)  # which moves a norm's running statistics
        with torch.no_grad():
            y = model.eval()(*arguments)
        run = {"call": call, "state": model.state_dict(), "y": y}
        archive.writestr(f"{name}.pt", saved(run))
        archive.writestr(f"{name}.pickle", saved((model, arguments)))


if __name__ == "__main__":
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        sys.path.append(folder)
        store(archive, folder)
