"""Checking what a Packing is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .spaces import _MOST_ROWS, _Entities, _starts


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
    try:
        values = torch.as_tensor(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{what} must be a tensor of integers: {error}") from None
    inexact = values.is_floating_point() or values.is_complex()
    if values.numel() and (inexact or values.dtype == torch.bool):
        raise ValueError(f"{what} must be integers, got {values.dtype}.")
    return values.to(torch.long, copy=True)


def _read_sizes(
    given: Any, names: Sequence[str], device: torch.device | None
) -> dict[str, _Entities]:
    if len(names) == 1 and not isinstance(given, Mapping):
        given = {names[0]: given}
    given = _by_name(given, names, "sizes")
    entities = {}
    for name in names:
        what = f"sizes[{name!r}]" if len(names) > 1 else "sizes"
        if name not in given:
            raise ValueError(f"sizes lacks the index set {name!r}.")
        sizes = _integers(given[name], what).to(device)
        device = sizes.device
        if sizes.dim() != 1:
            raise ValueError(f"{what} must be [samples], got {list(sizes.shape)}.")
        if (sizes < 0).any():
            raise ValueError(f"{what} cannot be negative, got {int(sizes.min())}.")
        if sizes.clamp(max=_MOST_ROWS + 1).sum() > _MOST_ROWS:
            raise ValueError(f"{what} add up to more than {_MOST_ROWS} entities.")
        sample = torch.repeat_interleave(sizes)
        entities[name] = _Entities(name, sizes, _starts(sizes), sample)
    samples = {name: len(each.sizes) for name, each in entities.items()}
    if len(set(samples.values())) > 1:
        raise ValueError(f"sizes disagree on the number of samples: {samples}.")
    return entities


def _read_cells(given: Any, axes: Sequence[_Entities], what: str) -> list[Tensor]:
    """One index tensor for each axis. Each cell must lie within one sample."""
    cells = _integers(given, what).to(axes[0].sizes.device)
    if cells.dim() != 2 or len(cells) != len(axes):
        message = f"{what} must be [{len(axes)}, count], got {list(cells.shape)}."
        if cells.dim() == 2 and cells.shape[1] == len(axes):
            message += f" It seems to be transposed: pass {what}.T."
        raise ValueError(message)
    for axis, index in zip(axes, cells, strict=True):
        outside = (index < 0) | (index >= len(axis.sample))
        if outside.any():
            raise ValueError(
                f"{what} has the cell {_first_cell(cells, outside)}, which is out of "
                f"range: sizes give {len(axis.sample)} entities of {axis.name!r}."
            )
    samples = [axis.sample[index] for axis, index in zip(axes, cells, strict=True)]
    for other in samples[1:]:
        if (spans := other != samples[0]).any():
            raise ValueError(
                f"{what} has the cell {_first_cell(cells, spans)}, which spans two "
                "samples. Entities are numbered through the batch, not in each sample."
            )
    return [index.clone() for index in cells]


def _refuse_repeats(cells: Sequence[Tensor], rows: Tensor, what: str) -> None:
    """`rows` has the same number for two cells just where they are equal."""
    repeated = torch.bincount(rows)[rows] > 1
    if repeated.any():
        raise ValueError(
            f"{what} has the cell {_first_cell(cells, repeated)} repeated. Coalesce "
            "first: torch.sparse_coo_tensor(cells, values).coalesce() adds up the "
            "values of repeated cells, and has the results as .indices() and .values()."
        )


def _first_cell(cells: Tensor | Sequence[Tensor], chosen: Tensor) -> tuple[int, ...]:
    return tuple(int(index[chosen][0]) for index in cells)
