"""Filling a classifier's template."""

from math import factorial

from ...backends.render import render
from .terms import condition, diagonals, noise_terms

_SUBJECTS = {"set": "sets", "graph": "graphs"}


def classifier_source(data: str, order: int, class_name: str) -> str:
    slots = {"class_name": class_name, **_interface(order)}
    if data in ("vector", "sphere"):
        return render(f"rlc/{data}.py.jinja", **slots)
    index = [f"i{axis + 1}" for axis in range(order)]
    return render(
        "rlc/exchangeable.py.jinja",
        **slots,
        subject=_SUBJECTS.get(data, f"hypergraphs of order {order}"),
        theorem="de Finetti" if order == 1 else "Aldous and Hoover",
        index=", ".join(index),
        terms=noise_terms(index),
        diagonals=list(map(condition, diagonals(index))),
        index_views=[f"i.view({_only('-1', '1', i, order)})" for i in range(order)],
        orderings=factorial(order),
    )


def _interface(order: int) -> dict[str, object]:
    """The pieces of signatures and shapes that depend on the number of n axes."""
    width = "in_channels" if order else "in_features"
    axes = ["n"] * order
    return {
        "order": order,
        "width": width,
        "axes": ", ".join(axes),
        "leading_axes": ", ".join(["batch", *axes]),
        "cell_shape": ", ".join([*axes, width]),
        "example_shape": ", ".join(["8", *["6"] * order, "3"]),
        "cell_count": ["1", "n"][order] if order < 2 else f"n**{order}",
        "mask_parameter": "mask: Tensor | None = None," if order else "",
        "mask": "mask, " if order else "",
        "n_parameter": "n: int," if order else "",
        "n": "n, " if order else "",
        "n_of_x": "x.shape[1], " if order else "",
        "example_n": "6, " if order else "",
        "mask_on_each_axis": [
            f"mask[:, {_only(':', 'None', axis, order)}]" if order > 1 else "mask"
            for axis in range(order)
        ],
    }


def _only(chosen: str, other: str, position: int, count: int) -> str:
    return ", ".join(chosen if place == position else other for place in range(count))
