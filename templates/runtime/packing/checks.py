"""Checking what a Packing is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .indices import (
    _MOST_ROWS,
    _assert,
    _assert_none,
    _Axes,
    _Indices,
    _on_host,
    _tally,
)
from .spaces import _AllCells, _Space


def _by_name(given: Any, names: Sequence[str], what: str) -> dict[str, Any]:
    """`given` as a dict with no other keys than `names`."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{what} must be a dict with the keys {list(names)}, "
            f"got {type(given).__name__}."
        )
    if any(name not in names for name in given):
        raise ValueError(f"{what} takes the keys {list(names)}, got {list(given)}.")
    return dict(given)


def _integers(given: Any, what: str) -> Tensor:
    """A copy in int64, so that a later change to `given` does no harm."""
    values: Tensor = given
    if not isinstance(given, Tensor):
        try:
            values = torch.as_tensor(given, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{what} must be a tensor of integers: {error}") from None
    inexact = values.is_floating_point() or values.is_complex()
    if (inexact or values.dtype == torch.bool) and values.numel():
        raise ValueError(f"{what} must be integers, got {values.dtype}.")
    return values.to(torch.long, memory_format=torch.contiguous_format, copy=True)


def _read_sizes(given: Any, names: Sequence[str], like: Sequence[Any]) -> _Indices:
    """On the device of the first tensor in `like` or `given`, or else the default."""
    if len(names) == 1 and not isinstance(given, Mapping):
        given = {names[0]: given}
    given = _by_name(given, names, "sizes")
    tensors = [each for each in (*like, *given.values()) if isinstance(each, Tensor)]
    device = (tensors[0] if tensors else torch.empty(0)).device
    labels = {name: f"sizes[{name!r}]" if names[1:] else "sizes" for name in names}
    sizes = {}
    for name, what in labels.items():
        if name not in given:
            raise ValueError(f"sizes lacks the index set {name!r}.")
        sizes[name] = _integers(given[name], what)
        if sizes[name].dim() != 1:
            shape = list(sizes[name].shape)
            raise ValueError(f"{what} must be [samples], got {shape}.")
        if sizes[name].shape != sizes[names[0]].shape:
            samples = {name: len(each) for name, each in sizes.items()}
            raise ValueError(f"sizes disagree on the number of samples: {samples}.")
    indices = _Indices({name: each.to(device) for name, each in sizes.items()}, {})
    if indices.for_call().is_traced:
        negative = torch.cat([*indices.sizes.values()]) < 0
        _assert_none(negative, "sizes cannot be negative.")
        return indices
    indices.host = _on_host(sizes)
    for name, what in labels.items():
        if (least := min(indices.host[name], default=0)) < 0:
            raise ValueError(f"{what} cannot be negative, got {least}.")
        if sum(indices.host[name]) > _MOST_ROWS:
            raise ValueError(f"{what} add up to more than {_MOST_ROWS} entities.")
    return indices


def _read_cells(given: Any, indices: _Indices, axes: _Axes, what: str) -> Tensor:
    """[order, count]. Each cell must lie within one sample."""
    cells = _integers(given, what).to(indices.device)
    if cells.dim() != 2 or cells.shape[0] != len(axes):
        message = f"{what} must be [{len(axes)}, count], got {list(cells.shape)}."
        if cells.dim() == 2 and cells.shape[1] == len(axes):
            message += f" It seems to be transposed: pass {what}.T."
        raise ValueError(message)
    samples: list[Tensor] = []
    for axis, name in enumerate(axes):
        entities, index = _AllCells(indices, [name]), cells[axis]
        count = "fewer" if indices.is_traced else entities.rows
        fault = f", which is out of range: sizes give {count} entities of {name!r}."
        _refuse(indices, cells, (index < 0) | (index >= entities.rows), what, fault)
        samples.append(entities.sample.index_select(0, index))
    fault = (
        ", which spans two samples. Entities are numbered through the batch, not in "
        "each sample."
    )
    for other in samples[1:]:
        _refuse(indices, cells, other != samples[0], what, fault)
    return cells


def _refuse_repeats(space: _Space, cells: Tensor, rows: Tensor, what: str) -> None:
    """`rows` are those of the cells in `space`."""
    fault = (
        " repeated. Coalesce first: torch.sparse_coo_tensor(cells, values).coalesce() "
        "adds up the repeats, and has the results as .indices() and .values()."
    )
    repeated = _tally(rows, space.rows).index_select(0, rows) > 1
    _refuse(space.indices, cells, repeated, what, fault)


def _refuse(
    indices: _Indices, cells: Tensor, bad: Tensor, what: str, fault: str
) -> None:
    """Name the first bad cell. A traced graph can only assert that there is none."""
    if indices.is_traced:
        _assert_none(bad, f"{what} has a cell{fault}")
    elif bad.any():
        cell = tuple(cells[:, bad][:, 0].tolist())
        raise ValueError(f"{what} has the cell {cell}{fault}")


def _check_rows(what: str, x: Tensor, space: _Space) -> None:
    indices = space.indices
    if indices.is_traced and space.complete:
        indices.count_by_shape(space.axes, x.shape[0], what)
        if indices.host is None or tuple(sorted(space.axes)) not in indices.counts:
            _assert(
                x.shape[0] == space.rows, f"{what} must have the rows that sizes give."
            )
    rows = space.rows
    if x.dim() != 2 or x.shape[0] != rows:
        raise ValueError(
            f"{what} must be [cells, channels], with the {rows} rows that the "
            f"Packing's {'sizes' if space.complete else 'cells'} give, got "
            f"{list(x.shape)}."
        )
