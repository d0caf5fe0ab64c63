"""Race generated layers against nn.Linear and others: `python -m benchmarks`."""

import argparse
import importlib.util
import json
import platform
from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from .cases import CASES, FAMILIES, ON_A_GPU, Case, named
from .contenders import GROUPS, contenders
from .measure import best_seconds, kept_bytes, peak_bytes
from .report import draw, tables
from .workload import Workload


def measure(
    case: Case, groups: list[str], device: str, seconds: float
) -> dict[str, dict[str, float]]:
    torch.manual_seed(0)
    work = Workload(case, device)
    field = contenders(work, groups)
    step = best_seconds({name: c.train for name, c in field.items()}, seconds)
    inference = best_seconds({name: c.infer for name, c in field.items()}, seconds / 4)
    fastest = {
        name.split("#")[0]: name for name in sorted(step, key=lambda n: -step[n])
    }
    input_bytes = sum(x.nbytes for x in tree_leaves(work.x))
    return {
        name.split("#")[0]: {
            "step_ms": 1e3 * step[name],
            "inference_ms": 1e3 * inference[name],
            "peak_mb": peak_bytes(c.train, device) / 1e6,
            "kept": kept_bytes(partial(c.run, c.x), c.module) / input_bytes,
        }
        for name, c in field.items()
        if name in fastest.values()
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=[*CASES, *FAMILIES],
        help=f"default: all but other; on cuda, {' '.join(ON_A_GPU)}",
    )
    parser.add_argument(
        "--against",
        nargs="+",
        choices=GROUPS,
        help="default: all; on cuda, ours compiled",
    )
    parser.add_argument(
        "--device", type=str.lower, choices=["cpu", "cuda"], default="cpu"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="for each contender")
    parser.add_argument("--json", type=Path, help="write all figures here")
    parser.add_argument("--chart", type=Path, help="draw a chart here")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    if args.device == "cuda":
        groups, cases = ["ours", "compiled"], ON_A_GPU
    else:
        groups, cases = list(GROUPS), [name for name in FAMILIES if name != "other"]
    groups = args.against or groups
    for peer in {"pelican", "nfn"} & set(groups):
        if importlib.util.find_spec(peer) is None:
            print(f"Skipping {peer}: it comes with the extra `peers`.")
            groups.remove(peer)
    for path in filter(None, [args.json, args.chart]):
        path.parent.mkdir(parents=True, exist_ok=True)

    results = {
        name: measure(CASES[name], groups, args.device, args.seconds)
        for name in tqdm(named(args.cases or cases), unit="case", disable=None)
    }
    machine = {
        "device": (
            torch.cuda.get_device_name()
            if args.device == "cuda"
            else platform.machine()
        ),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    print(machine, tables(results), sep="\n")
    if args.json:
        args.json.write_text(
            json.dumps({"machine": machine, "results": results}, indent=1) + "\n"
        )
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
