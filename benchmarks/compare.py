"""This checkout against another, side by side: `python -m benchmarks.compare PATH`.

Each figure is our time over the other's, so less than 1 is faster.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch

from .cases import CASES, FAMILIES, named
from .contenders import paths
from .generation import run
from .measure import best_seconds
from .workload import Workload

_HERE = Path(__file__).resolve().parents[1]
_PATHS = "default", "tuned", "native"
_COMMANDS = {
    "--k1 2 --k2 2": 3,
    "--k1 3 --k2 3": 3,
    "--k1 3 --k2 3 --tuned": 2,
    "--k1 2 --k2 2 --storage packed --native": 2,
    "--signature 'node[n], edge[n,n], graph[]' --storage sparse": 2,
    "--k1 4 --k2 4": 1,
}


def steps(other: Path, name: str, chosen: list[str], seconds: float) -> Iterator[str]:
    """A case's cell for each of the `chosen` paths."""
    torch.manual_seed(0)
    work = Workload(CASES[name])
    options = paths(work, ["ours", "native"])
    for path in chosen:
        if path not in options:
            yield ""
            continue
        pair = {
            "ours": work.ours(**options[path]).train,
            "theirs": work.ours(checkout=other, **options[path]).train,
        }
        ours, theirs = best_seconds(pair, seconds).values()
        yield f"{ours / theirs:.2f} ({1e3 * ours:.3g} ms)"


def generation(other: Path) -> Iterator[str]:
    yield "\n| permeq-gen | ours over theirs |\n|---|--:|"
    for arguments, repeats in _COMMANDS.items():
        turns = [
            [run(arguments, at)[0] for at in (_HERE, other)] for _ in range(repeats)
        ]
        ours, theirs = map(min, zip(*turns, strict=True))
        yield f"| `{arguments}` | {ours / theirs:.2f} ({ours:.2f} s) |"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.compare", description=__doc__
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument(
        "--cases", nargs="*", choices=[*CASES, *FAMILIES], default=list(FAMILIES)
    )
    parser.add_argument("--paths", nargs="+", choices=_PATHS, default=_PATHS)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each contender")
    parser.add_argument("--no-generation", action="store_true", help="time steps only")
    args = parser.parse_args()
    other = args.checkout.resolve()
    if not (other / "permeq_codegen").is_dir():
        parser.error(f"{other} is no checkout of permeq-gen: it lacks permeq_codegen/")
    print(f"| a step | {' | '.join(args.paths)} |\n|---|" + "--:|" * len(args.paths))
    for name in named(args.cases):
        cells = " | ".join(steps(other, name, args.paths, args.seconds))
        print(f"| {name} | {cells} |", flush=True)
    for line in () if args.no_generation else generation(other):
        print(line, flush=True)


if __name__ == "__main__":
    main()
