"""Filling a classifier's template."""

from math import factorial

from ...backends.python.source import check_class_name, format_python
from ...backends.render import render
from ...core.noise import diagonals, noise_terms
from .spec import RlcSpec
from .terms import condition, term_text, variables

_SUBJECTS = {"set": "sets", "graph": "graphs"}


def classifier_source(spec: RlcSpec) -> str:
    if spec.class_name != spec.default_class_name:
        check_class_name(spec.class_name, _fill(spec, spec.default_class_name))
    return format_python(_fill(spec, spec.class_name), spec.line_length)


def _fill(spec: RlcSpec, class_name: str) -> str:
    slots = {"class_name": class_name, **_interface(spec.order)}
    if spec.data in ("vector", "sphere"):
        return render(f"rlc/{spec.data}.py.jinja", **slots)
    return render("rlc/exchangeable.py.jinja", **slots, **_exchangeable(spec))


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


def _exchangeable(spec: RlcSpec) -> dict[str, object]:
    order = spec.order
    axes = tuple(range(order))
    index = variables(axes)
    return {
        "subject": _SUBJECTS.get(spec.data, f"hypergraphs of order {order}"),
        "theorem": "de Finetti" if order == 1 else "Aldous and Hoover",
        "index": ", ".join(index),
        "terms": [term_text(term) for term in noise_terms(order)],
        "diagonals": [condition(diagonal) for diagonal in diagonals(axes)],
        "index_views": [f"i.view({_only('-1', '1', axis, order)})" for axis in axes],
        "orderings": factorial(order),
    }


def _only(chosen: str, other: str, position: int, count: int) -> str:
    return ", ".join(chosen if place == position else other for place in range(count))
