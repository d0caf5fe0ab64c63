"""Packed contractions in plain PyTorch: samples of like size, padded into one call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..packing.indices import _assert, _number, _runs, _starts
from .adjoints import _Contraction
from .dense import _aligned
from .many import _contract_dense

_GROUP_RATIO = 1.2  # of the largest size in a group to the smallest
# Each group's number of samples and the size of each letter; each tensor's padded rows.
_Padding = tuple[list[list[int]], list[Tensor]]


def _alphabet(terms: Sequence[str]) -> list[str]:
    return sorted(set("".join(terms)))


def _padding(contraction: _Contraction, host: list[list[int]] | None) -> _Padding:
    """`host` has the sizes as lists. Without it, one group takes every sample."""
    [sizes], groups = contraction.layout, []
    if host is None:
        # At least 2, so that no size that a trace cannot see might broadcast.
        longest = torch.nn.functional.pad(sizes, (0, 1), value=2).amax(1, keepdim=True)
        groups.append([sizes.shape[1], *[_number(n) for n in longest[:, 0].unbind()]])
        for n in groups[0][1:]:
            _assert(n >= 2, "the padding is narrower than 2")
        extents = longest.expand_as(sizes)
        order = torch.arange(sizes.shape[1], device=sizes.device)
    else:
        members: dict[tuple[int, ...], list[int]] = {}
        for sample, shape in enumerate(zip(*host, strict=True)):
            key = tuple(int(math.log(n + 1, _GROUP_RATIO)) for n in shape)
            members.setdefault(key, []).append(sample)
        padded = [[0] * len(each) for each in host]
        for group in list(members.values()) or [[]]:
            most = [max([each[sample] for sample in group], default=0) for each in host]
            groups.append([len(group), *most])
            for each, n in zip(padded, most, strict=True):
                for sample in group:
                    each[sample] = n
        extents = sizes.new_tensor(padded)
        order = sizes.new_tensor([s for group in members.values() for s in group])
    terms, rows = contraction.terms(), contraction.arranged(contraction.rows)
    axes = [[_alphabet(terms).index(letter) for letter in term] for term in terms]
    return groups, [
        _padded_rows([sizes[i] for i in each], [extents[i] for i in each], order, count)
        for each, count in zip(axes, rows, strict=True)
    ]


def _padded_rows(
    sizes: list[Tensor], extents: list[Tensor], order: Tensor, rows: int
) -> Tensor:
    """Where each packed row lies, if the samples are padded and put in `order`."""
    cells = padded = torch.ones_like(order)
    for size, extent in zip(sizes, extents, strict=True):
        cells, padded = cells * size, padded * extent
    sample, place = _runs(cells, rows)
    starts = order.scatter(0, order, _starts(padded.index_select(0, order)))
    found, stride = starts.index_select(0, sample), torch.ones_like(sample)
    for size, extent in zip(sizes[:0:-1], extents[:0:-1], strict=True):
        size = size.index_select(0, sample)
        found, place = found + place % size * stride, place // size
        stride = stride * extent.index_select(0, sample)
    return found + place * stride


def _in_groups(
    contraction: _Contraction, factors: Sequence[Tensor], padding: _Padding
) -> Tensor:
    terms, (groups, rows) = contraction.terms(), padding
    axes = [[1 + _alphabet(terms).index(letter) for letter in term] for term in terms]
    shapes = [[[group[i] for i in (0, *each)] for group in groups] for each in axes]
    pieces = []
    for x, index, parts in zip(factors, rows, shapes, strict=False):
        counts, channels = [math.prod(shape) for shape in parts], x.shape[1]
        padded = x.new_zeros(sum(counts), channels).index_copy(0, index, x)
        split = torch.split(padded, counts) if parts[1:] else [padded]
        pairs = zip(split, parts, strict=True)
        pieces.append([piece.view(*shape, channels) for piece, shape in pairs])
    # In a gradient, a letter that only the target has is a repeat.
    kept = "".join([a for a in terms[-1] if a in "".join(terms[:-1])])
    results = []
    for shape, group in zip(shapes[-1], zip(*pieces, strict=True), strict=True):
        y = contraction.narrowed(_contract_dense([*terms[:-1], kept], group))
        y = _aligned(y, kept, terms[-1]).expand(*shape, y.shape[-1])
        results.append(y.reshape(math.prod(shape), y.shape[-1]))
    return (torch.cat(results) if results[1:] else results[0]).index_select(0, rows[-1])
