"""The results as Markdown tables and as a chart."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .cases import MAIN, RAGGED, SIGNATURES, SPARSE, Case

Results = dict[str, dict[str, dict[str, float]]]
"""case -> contender -> figure -> value"""

_TITLES = {
    "step_ms": "Forward and backward: nn.Linear in ms, the others as multiples of it",
    "inference_ms": "Inference: nn.Linear in ms, the others as multiples of it",
    "peak_mb": "Peak memory of a step: nn.Linear in MB, the others as multiples of it",
}
_BARS = {
    "algorithm 2": ("Algorithm 2 (stack every op)", "#c9c9c9"),
    "pelican-lite": ("pelican-lite", "#8c8c8c"),
    "nfn": ("nfn", "#4d4d4d"),
    "padded": ("permeq-gen, padded", "#d0e1f2"),
    "default": ("permeq-gen", "#74a9cf"),
    "tuned": ("--tuned", "#045a8d"),
    "native": ("--native", "#e6550d"),
}
_PANELS: dict[str, Mapping[str, Case]] = {
    "Forward and backward pass of a complete layer, from order 2 to 2 and 3 to 3": MAIN,
    "Several tensors or index sets, --storage packed and --storage sparse": {
        **SIGNATURES,
        **RAGGED,
        **SPARSE,
    },
}
_BAR_WIDTH = 0.18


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
    from matplotlib.patches import Patch

    panels = {
        title: shown
        for title, cases in _PANELS.items()
        if (shown := {case: results[case] for case in cases if case in results})
    } or {"Forward and backward pass": results}
    figure = Figure(figsize=(10.5, 3 * len(panels) + 0.4), layout="constrained")
    for place, (title, shown) in enumerate(panels.items(), 1):
        _draw_panel(figure.add_subplot(len(panels), 1, place), title, shown)
    keys = [
        Patch(label=label, color=colour)
        for name, (label, colour) in _BARS.items()
        if any(name in row for row in results.values())
    ]
    figure.legend(
        handles=keys, frameon=False, loc="outside lower center", ncols=7, fontsize=8.5
    )
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Any, title: str, results: Results) -> None:
    for place, row in enumerate(results.values()):
        names = [name for name in _BARS if name in row]
        for i, name in enumerate(names):
            ratio = _ratio(row, name, "step_ms")
            x = place + _BAR_WIDTH * (i - (len(names) - 1) / 2)
            bar = axes.bar(x, ratio, 0.95 * _BAR_WIDTH, color=_BARS[name][1])
            label = f"{ratio:.{0 if ratio >= 9.95 else 1}f}"
            axes.bar_label(bar, [label], fontsize=7, padding=1)
    axes.axhline(1, color="black", linewidth=0.5, zorder=0)
    axes.set_yscale("log")
    axes.margins(x=0.01, y=0.1)
    axes.set_ylim(bottom=0.3)
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.set_ylabel("time over nn.Linear")
    axes.set_xticks(range(len(results)), [c.replace("_", "\n") for c in results])
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
