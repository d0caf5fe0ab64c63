"""The results as Markdown tables and as a chart."""

from pathlib import Path

from .cases import CASES, MAIN

Results = dict[str, dict[str, dict[str, float]]]
"""case -> contender -> figure -> value"""

_TITLES = {
    "step_ms": "Forward and backward: nn.Linear in ms, the others as multiples of it",
    "inference_ms": "Inference: nn.Linear in ms, the others as multiples of it",
    "peak_mb": "Peak memory of a step: nn.Linear in MB, the others as multiples of it",
}
_BARS = {
    "algorithm 2": ("Algorithm 2 (stack every op)", "#b8b8b8"),
    "pelican-lite, compiled": ("pelican-lite, compiled", "#7a7a7a"),
    "default": ("permeq-gen", "#74a9cf"),
    "tuned": ("permeq-gen --tuned", "#045a8d"),
}


def tables(results: Results) -> str:
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    lines = []
    for figure, title in (_TITLES | {"kept": "Kept for backward, over x"}).items():
        lines += ["", title, "", "| case | " + " | ".join(names) + " |"]
        lines.append("|---" + "|---:" * len(names) + "|")
        for case, row in results.items():
            cells = [_cell(row, name, figure) if name in row else "" for name in names]
            lines.append(f"| {case} | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def _ratio(row: dict[str, dict[str, float]], name: str, figure: str) -> float:
    return row[name][figure] / row["linear"][figure]


def _cell(row: dict[str, dict[str, float]], name: str, figure: str) -> str:
    as_it_is = name == "linear" or figure == "kept"
    value = row[name][figure] if as_it_is else _ratio(row, name, figure)
    return f"{value:.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    cases = [case for case in results if case in MAIN] or list(results)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.subplots()
    for place, (name, (label, colour)) in enumerate(_BARS.items()):
        shown = {i: results[c] for i, c in enumerate(cases) if name in results[c]}
        ratios = [_ratio(row, name, "step_ms") for row in shown.values()]
        xs = [i + 0.22 * (place - 1.5) for i in shown]
        if ratios:
            bars = axes.bar(xs, ratios, 0.21, label=label, color=colour)
            labels = [f"{ratio:.{0 if ratio >= 10 else 1}f}" for ratio in ratios]
            axes.bar_label(bars, labels, fontsize=8, padding=1)
    axes.set_yscale("log")
    axes.set_ylim(bottom=1)
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.set_ylabel("time over nn.Linear (lower is better)")
    axes.set_xticks(range(len(cases)), [f"{c}\nn = {CASES[c].n}" for c in cases])
    axes.set_title("Forward and backward pass of a complete layer", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", ncols=2)
    figure.savefig(path, dpi=110)
