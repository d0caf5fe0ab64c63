"""An op straight from the cells' indices. It uses none of the Packing's maps."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .cells import _Cells
from .listed import _with_mirror_images
from .packed import _check_rows
from .spaces import _mirror_images, _Space
from .sparse import _SparseSelf


class _Match(NamedTuple):
    """The rows of a space that fit a pattern, and each variable's value in them."""

    space: _Space
    rows: Tensor
    values: dict[str, Tensor]


def _match(space: _Space, *variables: str, distinct: bool = False) -> _Match:
    """The cells whose indices agree where a variable is repeated.

    With `distinct`, other indices of the same set must differ.
    """
    fits = torch.ones_like(space.sample, dtype=torch.bool)
    for i, j in itertools.combinations(range(len(variables)), 2):
        if variables[i] == variables[j]:
            fits &= space.cells[i] == space.cells[j]
        elif distinct and space.axes[i] is space.axes[j]:
            fits &= space.cells[i] != space.cells[j]
    rows = fits.nonzero().squeeze(1)
    values = {v: index[rows] for v, index in zip(variables, space.cells, strict=True)}
    return _Match(space, rows, values)


def _transfer(
    x: Tensor,
    read: _Match,
    write: _Match,
    reduce: str = "sum",
    equal: Sequence[tuple[str, str]] = (),
) -> Tensor:
    """Pool the cells read by their transfer variables, for those written to look up.

    `equal` pairs further variables of the two sides.
    """
    if reduce not in ("sum", "max"):
        raise ValueError(f"reduce is 'sum' or 'max', not {reduce!r}")
    _check_rows("x", x, len(read.space.sample), "the Packing's sizes and cells")
    group = torch.cat([read.space.sample[read.rows], write.space.sample[write.rows]])
    keys, group = torch.unique(group, return_inverse=True)
    for ours, theirs in [*((v, v) for v in read.values if v in write.values), *equal]:
        value = torch.cat([read.values[ours], write.values[theirs]])
        keys, group = torch.unique(group * 2**31 + value, return_inverse=True)
    source, target = torch.split(group, [len(read.rows), len(write.rows)])
    cells, pooled = x[read.rows], x.new_zeros(len(keys), x.shape[1])
    if reduce == "sum":
        pooled = pooled.index_add(0, source, cells)
    else:
        lowest = pooled.index_fill(0, source, -torch.inf)
        index = source.unsqueeze(1).expand_as(cells)
        pooled = lowest.scatter_reduce(0, index, cells, "amax")
    y = x.new_zeros(len(write.space.sample), x.shape[1])
    return y.index_copy(0, write.rows, pooled[target])


def _transfer_distinct(
    x: Tensor, read: _Match, write: _Match, reduce: str, apart: list[tuple[str, str]]
) -> Tensor:
    """An orbit op: the transfer, less the cases in which a pair in `apart` is equal."""
    if reduce != "sum":
        raise ValueError(f"an orbit op takes reduce='sum' only, not {reduce!r}")
    y = _transfer(x, read, write)
    for count in range(1, min(len(read.values), len(write.values)) + 1):
        for equal in itertools.combinations(apart, count):
            if len({variable for pair in equal for variable in pair}) == 2 * count:
                y = y + (-1) ** count * _transfer(x, read, write, equal=equal)
    return y


def _aggregated(
    op: Callable[..., Tensor], x: Tensor, cells: _Cells, summed: list[str], y: _Space
) -> Tensor:
    """An op on the rows `y`, with the layer's aggregation over the sets `summed`."""
    packing, aggregation, reference_n = cells
    if aggregation == "max":
        return op(x, packing, "max")
    total = op(x.to(torch.promote_types(x.dtype, torch.float32)), packing)
    if aggregation == "mean" and packing.storage == "sparse":
        stored = op(total.new_ones(len(x), 1), packing)
        return (total / stored.clamp(min=1)).to(x.dtype)
    for name in summed:
        sizes = packing.sizes[name][y.sample, None].clamp(min=1)
        total = total / (sizes if aggregation == "mean" else reference_n.get(name) or 1)
    return total.to(x.dtype)


def _mirrored(packing: _SparseSelf) -> _SparseSelf:
    """For the op functions: the same batch, with all that its outputs average over."""
    wider = copy.copy(packing)
    wider.outputs = {k: _with_mirror_images(y) for k, y in packing.outputs.items()}
    return wider


def _mean_of_images(y: Tensor, space: _Space, wanted: _Space) -> Tensor:
    """y on `space`, averaged over permutations of its axes, at the cells `wanted`."""
    images = [y[space.find(wanted.sample, cells)] for cells in _mirror_images(wanted)]
    return torch.stack(images).mean(0)
