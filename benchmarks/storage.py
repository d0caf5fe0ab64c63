"""What packed and sparse layers hold, and what their Packing costs to build.

python -m benchmarks.storage memory | packing | million
"""

import argparse
import resource
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .cases import RAGGED, SPARSE, Case, plain
from .measure import Step, best_seconds, peak_bytes
from .workload import Contender, Workload

CASES = {
    name: case for name, case in (RAGGED | SPARSE).items() if "pelican" not in name
}


def ten_times(case: Case) -> Case:
    """Ten times the samples or, if sparse, the cells and the entities."""
    if not case.cells:
        return replace(case, batch=10 * case.batch)
    if isinstance(case.n, int):
        return replace(case, n=10 * case.n, cells=10 * case.cells)
    n = {name: 10 * size for name, size in case.n.items()}
    return replace(case, n=n, cells=10 * case.cells)


def first_step(work: Workload, step: Contender, file: Any) -> None:
    """A step on a new Packing."""
    replace(step, run=partial(step.module, packing=work.packing(file))).train()


def memory_row(case: Case) -> list[float]:
    """Cells, then MB: x, a step's peak, and that with a Packing built for it."""
    work = Workload(case)
    step, file = work.ours(), work.file()
    step.train()  # makes the output's gradient, which is not counted
    runs = step.train, partial(first_step, work, step, file)
    peaks = (peak_bytes(run, "cpu") for run in runs)
    return [len(step.x), *(size / 1e6 for size in (step.x.nbytes, *peaks))]


def memory() -> None:
    print("| case | cells | x | a step | with its Packing |\n|---|" + "--:|" * 4)
    for name, case in CASES.items():
        for label, scaled in (name, case), ("× 10", ten_times(case)):
            figures = " | ".join(f"{value:,.0f}" for value in memory_row(scaled))
            print(f"| {label} | {figures} |", flush=True)


def packing() -> None:
    """A first step includes building the Packing and all its index tensors."""
    columns = "Packing", "a first step", "a later one", "a native step"
    print(f"| ms | {' | '.join(columns)} | Packing / native |\n|---|" + "--:|" * 5)
    for name, case in {
        "one jet": plain(2, 2, 1, 50, 32, 32, smallest=50),
        **CASES,
    }.items():
        work = Workload(case)
        step = work.ours()
        steps: dict[str, Step] = {
            "Packing": partial(work.packing, work.file()),
            "first": partial(first_step, work, step, work.file()),
            "later": step.train,
        }
        if case.storage == "packed":
            steps["native"] = work.ours(native=True).train
        best = best_seconds(steps, 0.5)
        figures = [f"{1e3 * seconds:.3g}" for seconds in best.values()]
        figures += (
            [f"{best['Packing'] / best['native']:.3f}"]
            if "native" in best
            else ["", ""]
        )
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


def million() -> None:
    """One training step on a graph, with all that the process ever held."""
    work = Workload(plain(2, 2, 1, 10**6, 16, 16, cells=10**7, undirected=True))
    step = work.ours()
    optimizer = torch.optim.Adam(step.module.parameters())
    step.run(step.x).square().mean().backward()
    optimizer.step()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"The process peaked at {peak:.1f} GB.")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (memory, packing, million)}
    parser = argparse.ArgumentParser("python -m benchmarks.storage")
    parser.add_argument("table", choices=tables)
    torch.manual_seed(0)
    tables[parser.parse_args().table]()
