"""Test error against CPU time: `python -m benchmarks.plot_molecules RUNS...`.

Each file holds the JSON lines of runs of examples/molecule_regression.py. Runs of one
model with the same --cpu-minutes make one point: their mean, with a bar for the range.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import NamedTuple

_IMAGE = Path(__file__).resolve().parents[1] / "docs" / "images" / "molecules.png"


class Point(NamedTuple):
    cpu_minutes: float
    mae: float
    lowest: float
    highest: float


def read_points(lines: Iterable[str]) -> dict[str, list[Point]]:
    """Each model's points, in order of time. Lines that are not JSON are ignored."""
    groups = defaultdict(list)
    for run in [json.loads(line) for line in lines if line.startswith("{")]:
        local = f"local network, order {run['order']}"
        label = "GINE" if run["model"] == "gine" else local
        groups[label, run["cpu_minutes"] or ("epochs", run["epochs"])].append(run)
    points = defaultdict(list)
    for (label, _), runs in groups.items():
        errors = [run["mae"] for run in runs]
        minutes = mean(run["cpu_seconds"] for run in runs) / 60
        points[label].append(Point(minutes, mean(errors), min(errors), max(errors)))
    return {label: sorted(points[label]) for label in sorted(points)}


def draw(points: dict[str, list[Point]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, series in points.items():
        minutes, errors, lowest, highest = zip(*series, strict=True)
        colour = "grey" if label == "GINE" else None
        (line,) = axes.plot(minutes, errors, "o-", label=label, color=colour)
        axes.vlines(minutes, lowest, highest, color=line.get_color())
        for point in series:
            axes.annotate(
                f"{point.mae:.3f}",
                (point.cpu_minutes, point.mae),
                xytext=(0, 7),
                textcoords="offset points",
                ha="center",
                fontsize=8.5,
            )
    times = [point.cpu_minutes for series in points.values() for point in series]
    ticks = {round(time) or float(f"{time:.1g}") for time in times}
    axes.set_xscale("log")
    axes.set_xticks(sorted(ticks), [f"{tick:g}" for tick in sorted(ticks)])
    axes.minorticks_off()
    axes.margins(0.08, 0.2)
    axes.set_ylim(bottom=0)
    axes.set(xlabel="CPU-minutes of the whole run", ylabel="test MAE")
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="files of JSON lines")
    parser.add_argument("--title", default="ZINC-12k", help="default: %(default)s")
    parser.add_argument("--output", "-o", type=Path, default=_IMAGE, help="the image")
    args = parser.parse_args()
    try:
        points = read_points(
            line for file in args.runs for line in file.read_text().splitlines()
        )
        if not points:
            raise ValueError("the files hold no JSON lines")
        draw(points, args.title, args.output)
    except KeyError as error:
        parser.error(f"a line has no {error}: is it from molecule_regression.py?")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
