"""What the examples share: options, the generated files, the optimiser, the report."""

import argparse
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from permeq_codegen import PermeqError, load_network

GENERATED = Path(__file__).resolve().parent.parent / "generated"
MOST_CELLS = 2_000_000  # 256 MB in a hidden tensor of 32 channels


class InputError(Exception):
    """A file or an option that the user must correct."""


def generated(module: str, name: str) -> Any:
    """The class `name` of generated/`module`.py.

    In your own project, put the generated file beside your code and import it.
    """
    if str(GENERATED) not in sys.path:
        sys.path.append(str(GENERATED))
    return getattr(importlib.import_module(module), name)


def layer(k1: int, k2: int, in_channels: int, out_channels: int, **kw: Any) -> Any:
    """The generated layer from order k1 to order k2."""
    cls = generated(f"permeq_{k1}to{k2}", f"PermEq{k1}to{k2}")
    return cls(in_channels, out_channels, **kw)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to 2**32 - 1, got {text}")
    return int(text)


def decay(text: str) -> float:
    if not 0 <= float(text) <= 10:
        raise argparse.ArgumentTypeError(f"must be from 0 to 10, got {text}")
    return float(text)


def path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def image_path(text: str) -> Path:
    file = path(text)
    if file.suffix.lower() not in (".png", ".pdf", ".svg") or file.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a .png, .pdf or .svg file")
    folder = next(folder for folder in file.absolute().parents if folder.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):  # say so before training
        raise argparse.ArgumentTypeError(f"cannot write into {folder}")
    return file


def make_parser(
    description: str, order: int, curve: bool = True, orders: Sequence[int] = (1, 2, 3)
) -> argparse.ArgumentParser:
    """A parser with the options that every example takes."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "--order",
        type=int,
        choices=orders,
        default=order,
        help="order of the hidden tensors (default: %(default)s)",
    )
    add("--seed", type=seed, default=0, help="seed of every random draw (default: 0)")
    if curve:
        add("--curve", type=image_path, help="save the learning curve to this image")
    return parser


def add_graph_options(parser: argparse.ArgumentParser, layers: int) -> None:
    add = parser.add_argument
    add("--product", action="store_true", help="give each block the product")
    add("--native", action="store_true", help="run the layers as C++ kernels")
    add("--layers", type=positive, default=layers, help="default: %(default)s")


def graph_cells(args: argparse.Namespace, n: int) -> int:
    """The cells of the largest tensor that a graph network holds for n nodes."""
    return int(n ** (4 if args.product and args.order == 3 else max(2, args.order)))


def graph_network(args: argparse.Namespace, largest: int) -> Any:
    """The class that these options name, if the largest graph fits in it."""
    if graph_cells(args, largest) > MOST_CELLS:
        raise InputError(
            f"{args.data} has a graph of {largest} nodes: at order {args.order} "
            f"that is more than the limit of {MOST_CELLS:,} cells"
        )
    options = {"data": "graph", "product": args.product, "native": args.native}
    return load_network(args.order, **options).GraphNetwork


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Descent:
    """AdamW with clipped gradients, a short warm-up and a linear decay to zero."""

    def __init__(
        self, model: nn.Module, steps: int, rate: float, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(model.parameters())
        self.optimizer = torch.optim.AdamW(
            self.parameters, rate, (0.9, 0.99), weight_decay=weight_decay, fused=True
        )
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer,
            lambda step: min((step + 1) / (0.1 * steps), (1 - step / steps) / 0.9, 1),
        )

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimizer.step()
        self.schedule.step()


def save_curve(
    file: Path | None,
    x_label: str,
    y_label: str,
    curves: Mapping[str, Mapping[Any, float]],
) -> None:
    if file is None:
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(list(points), list(points.values()), marker=".", label=name)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    axes.legend()
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file)


def report(args: argparse.Namespace, model: nn.Module, /, **metrics: Any) -> None:
    """Print the one JSON line that ends a run."""
    line = {
        **metrics,
        "order": args.order,
        "seed": args.seed,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "cpu_seconds": round(time.process_time(), 1),
    }
    print(json.dumps(line), flush=True)


def run(main: Callable[[], None]) -> None:
    """Call `main`, and turn bad input into a message and exit status 2."""
    try:
        main()
    except (InputError, PermeqError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
