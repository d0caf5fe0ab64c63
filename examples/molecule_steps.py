"""Time a training step of each model of molecule_regression.py, side by side.

A step is the forward and the backward pass on a new batch, whose indices it builds.
With --onnx, time one molecule of the median size in ONNX Runtime instead.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from graph_batches import Batch
from graph_models import Regressor
from harness import path, positive, run
from molecule_data import ATOM_CATEGORIES, BOND_CATEGORIES, read_molecules
from molecule_regression import DEFAULTS
from padded_network import padded_forward
from torch import Tensor

BATCHES, ROUNDS = 8, 5


def build(model: str, order: int, **changes: int) -> Regressor:
    settings = DEFAULTS[model]._asdict() | changes
    args = argparse.Namespace(model=model, order=order, hops=None, **settings)
    return Regressor(args, ATOM_CATEGORIES, BOND_CATEGORIES, outputs=1)


def by_hand(model: Regressor, graphs: Batch) -> Tensor:
    x, edge_attr = model.embedded(graphs)
    return padded_forward(model.network, x, graphs.edge_index, edge_attr, graphs.batch)


def train_step(model: Callable[[Batch], Tensor], graphs: Batch) -> None:
    torch.autograd.backward(model(graphs).abs().mean())


def in_onnx_runtime(
    model: Regressor, graph: Batch, threads: int
) -> Callable[[Batch], Any]:
    """Exports the network with dynamic sizes. The result runs it on this graph."""
    import onnxruntime

    x, edge_attr = (each.detach() for each in model.embedded(graph))
    given = x, graph.edge_index, edge_attr, graph.batch
    any_size = torch.export.Dim.DYNAMIC
    shapes = *({axis: any_size} for axis in (0, 1, 0, 0)), None
    program: Any = torch.onnx.export(
        model.network.eval(), (*given, 1), dynamic_shapes=shapes, verbose=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        program.model_proto.SerializeToString(), options
    )
    names = [slot.name for slot in session.get_inputs()]
    inputs = dict(zip(names, map(Tensor.numpy, given), strict=True))
    return lambda _: session.run(None, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=path, required=True, help="a table of SMILES")
    parser.add_argument("--threads", type=positive, default=1, help="default: 1")
    parser.add_argument("--compile", action="store_true", help="torch.compile too")
    parser.add_argument(
        "--onnx",
        action="store_true",
        help="one molecule; needs onnxscript and onnxruntime",
    )
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    table, size = read_molecules(args.data, "target", 0), DEFAULTS["local"].batch_size
    every = table.graphs.batches(table.train, size, torch.device("cpu"))
    batches = list(itertools.islice(every, BATCHES))

    local, gine = build("local", 2), DEFAULTS["gine"]
    like_gine = {"hidden_channels": gine.hidden_channels, "layers": gine.layers}
    models: dict[str, Callable[[Batch], Tensor]] = {
        "GINE": build("gine", 1),
        "order 1, as wide and deep": build("local", 1, **like_gine),
        "order 2": local,
        "order 2, by hand on padded tensors": partial(by_hand, local),
    }
    if args.compile:
        models["order 2, compiled"] = torch.compile(local, dynamic=True)
    steps: dict[str, Callable[[Batch], Any]] = {
        name: partial(train_step, model) for name, model in models.items()
    }
    if args.onnx:
        by_size = table.graphs.node_counts.argsort(kind="stable")
        middle = by_size[[len(by_size) // 2]]
        batches = [table.graphs.batch(middle, torch.device("cpu"))] * BATCHES
        print(f"{len(batches[0].x)} atoms")
        pair = {"GINE": build("gine", 1), "order 2": local}
        steps = {
            k: in_onnx_runtime(m, batches[0], args.threads) for k, m in pair.items()
        }
    best = dict.fromkeys(steps, float("inf"))
    rounds = range(20 * ROUNDS if args.onnx else ROUNDS)
    for _, (name, step) in itertools.product(rounds, steps.items()):
        start = time.perf_counter()
        for graphs in batches:
            step(graphs)
        best[name] = min(best[name], (time.perf_counter() - start) / len(batches))
    for name, seconds in best.items():
        print(
            f"{name:36} {1000 * seconds:7.2f} ms {seconds / best['GINE']:6.2f} x GINE"
        )


if __name__ == "__main__":
    run(main)
