"""Contractions of packed and sparse tensors, [rows, channels], in plain PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..native.operators import _suit_operators
from ..packing.cells import _Cells
from ..packing.checks import _check_rows
from ..packing.maps import _Map
from ..packing.spaces import _Space
from .adjoints import _Contraction, _contraction, _saving_factors
from .compiling import _ContractionOperator
from .dense import _terms, _with_wide_sums
from .groups import _alphabet, _in_groups, _padding
from .tuples import _sorted_tuples, _sum_tuples


def _contract_rows(
    equation: str,
    cells: _Cells,
    names: Sequence[str],
    *factors: Tensor,
    divisor: Tensor | float | None = None,
) -> Tensor:
    """An einsum in each sample, channel by channel, over the cells that are stored.

    `names` are those of each factor's space, and then of the result's.
    """
    contract = functools.partial(_contract_spaces, _spaces_of(cells, names, factors))
    return _with_wide_sums(contract, _terms(equation), factors, divisor)


def _spaces_of(
    cells: _Cells, names: Sequence[str], factors: Sequence[Tensor]
) -> list[_Space]:
    spaces = [cells.space(name) for name in names]
    for number, x in enumerate(factors):
        _check_rows(f"factor {number + 1}", x, spaces[number])
    return spaces


def _contract_spaces(
    spaces: Sequence[_Space], terms: Sequence[str], factors: Sequence[Tensor]
) -> Tensor:
    indices, complete = spaces[0].indices, all(space.complete for space in spaces)
    channels = _contraction(terms, factors).channels
    for term, space, width in zip(terms, spaces, channels, strict=True):
        has_all = len(term) == len(_alphabet(terms)) and width == channels[-1]
        if has_all and space.complete == complete:  # its cells are the tuples
            *gathers, scatter = _maps_from(term, space, terms, spaces)
            parts = [along.gather(x) for along, x in zip(gathers, factors, strict=True)]
            return scatter.scatter(functools.reduce(torch.mul, parts))
    contraction = _contraction_in(spaces, terms, factors)
    if _suit_operators(factors):
        return _plain_operator(contraction, factors)
    if not complete:
        return _saving_factors(_sum_tuples, contraction, factors)
    sets = _letter_sets(terms, spaces)
    host = None if indices.is_traced else [indices.host_sizes()[name] for name in sets]
    key = "padding", *terms, *sets
    padding = indices.cached(key, lambda: _padding(contraction, host))
    return _in_groups(contraction, factors, padding)


def _maps_from(
    term: str, space: _Space, terms: Sequence[str], spaces: Sequence[_Space]
) -> list[_Map]:
    """From the tensor that has every letter, to each tensor."""
    axes = [tuple([term.index(letter) for letter in letters]) for letters in terms]
    return [_Map(space, *target) for target in zip(spaces, axes, strict=True)]


def _letter_sets(terms: Sequence[str], spaces: Sequence[_Space]) -> list[str]:
    """The index set of each letter, in the order of the alphabet."""
    letters, sets = "".join(terms), [name for space in spaces for name in space.axes]
    return [sets[letters.index(letter)] for letter in _alphabet(terms)]


def _contraction_in(
    spaces: Sequence[_Space], terms: Sequence[str], factors: Sequence[Tensor]
) -> _Contraction:
    indices, layout = spaces[0].indices, []
    if all(space.complete for space in spaces):
        sets = _letter_sets(terms, spaces) or list(indices.sizes)
        sizes = [indices.sizes[name] for name in sets]
        layout.append(indices.cached(("sizes", *sets), lambda: torch.stack(sizes)))
    else:  # a factor that needs no gradient needs no sort, and gets the result's
        untyped: Any = torch  # torch.jit.trace wants the same ops under no_grad
        trains = torch.is_grad_enabled() and not untyped.jit.is_tracing()
        trained = [x.requires_grad and trains for x in factors]
        for target, needed in enumerate([*trained, True]):
            layout += _sorted_tuples(terms, spaces, target if needed else len(factors))
    return _contraction(terms, factors, [space.rows for space in spaces], layout)


def _contract_plainly(contraction: _Contraction, factors: Sequence[Tensor]) -> Tensor:
    """From the contraction alone, without its Packing."""
    if contraction.layout[1:]:
        return _sum_tuples(contraction, factors)
    padding = _padding(contraction, contraction.layout[0].tolist())
    return _in_groups(contraction, factors, padding)


_plain_operator = _ContractionOperator(_contract_plainly)
