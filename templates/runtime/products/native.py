"""The contractions of a --native file: the kernels, or else plain PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..packing.cells import _Cells
from ..packing.spaces import _AllCells, _Space
from .adjoints import _Contraction, _contraction, _saving_factors
from .compiling import _ContractionOperator
from .dense import _terms
from .groups import _alphabet
from .kernels import _product_kernels, _runs_kernels
from .many import _contract_many, _letter_sizes, _pairs_first
from .packed import (
    _contract_plainly,
    _contract_rows,
    _contraction_in,
    _letter_sets,
    _spaces_of,
)


def _contract_natively(
    equation: str, *factors: Tensor, divisor: Tensor | float | None = None
) -> Tensor:
    """An einsum, channel by channel. A factor with one channel serves every channel."""
    terms = _terms(equation)
    sizes, batch = _letter_sizes(terms, factors), factors[0].shape[: -1 - len(terms[0])]
    shapes = [(*batch, *[sizes[letter] for letter in term]) for term in terms]
    fit = all(x.shape[:-1] == shape for x, shape in zip(factors, shapes, strict=False))
    if not (fit and _product_kernels.suit(factors)):
        return _contract_many(equation, *factors, divisor=divisor)

    def rows(term: str) -> int:
        return math.prod([*batch, *[sizes[letter] for letter in term]])

    def contract(terms: Sequence[str], factors: Sequence[Tensor]) -> Tensor:
        extents = [sizes[letter] for letter in _alphabet(terms)] or [1]
        each = [torch.full([rows("")], n, device="cpu") for n in extents]
        counts, layout = [rows(term) for term in terms], [torch.stack(each)]
        return _with_kernels(_contraction(terms, factors, counts, layout), factors)

    flat = [x.reshape(-1, x.shape[-1]) for x in factors]
    y = _pairs_first(contract, terms, flat, rows)
    y = y.view(*shapes[-1], y.shape[-1])
    return y if divisor is None else (y / divisor).to(y.dtype)


def _contract_rows_natively(
    equation: str,
    cells: _Cells,
    names: Sequence[str],
    *factors: Tensor,
    divisor: Tensor | float | None = None,
) -> Tensor:
    """An einsum in each sample, channel by channel, over the cells that are stored.

    `names` are those of each factor's space, and then of the result's.
    """
    terms, indices = _terms(equation), cells.indices
    if not (indices.device.type == "cpu" and _product_kernels.suit(factors)):
        return _contract_rows(equation, cells, names, *factors, divisor=divisor)
    spaces = _spaces_of(cells, names, factors)
    if all(space.complete for space in spaces):
        y = _contract_in_pairs(terms, spaces, factors)
    else:
        y = _with_kernels(_contraction_in(spaces, terms, factors), factors)
    return y if divisor is None else (y / divisor).to(y.dtype)


def _contract_in_pairs(
    terms: Sequence[str], spaces: Sequence[_Space], factors: Sequence[Tensor]
) -> Tensor:
    indices = spaces[0].indices
    sets = dict(zip(_alphabet(terms), _letter_sets(terms, spaces), strict=True))

    def axes(term: str) -> tuple[str, ...]:
        return tuple([sets[letter] for letter in term])

    def contract(terms: Sequence[str], factors: Sequence[Tensor]) -> Tensor:
        spaces = [_AllCells(indices, axes(term)) for term in terms]
        return _with_kernels(_contraction_in(spaces, terms, factors), factors)

    return _pairs_first(contract, terms, factors, lambda t: indices.host_count(axes(t)))


def _with_kernels(contraction: _Contraction, factors: Sequence[Tensor]) -> Tensor:
    if torch.compiler.is_compiling():
        return _kernel_operator(contraction, factors)
    return _saving_factors(_contract_by_kernels, contraction, factors)


def _contract_by_kernels(
    contraction: _Contraction, factors: Sequence[Tensor]
) -> Tensor:
    """A backward pass may be batched or watched, although its forward pass was not."""
    if not torch.compiler.is_compiling() and _runs_kernels(*factors):
        return _product_kernels.run(contraction, factors)
    return _contract_plainly(contraction, factors)


_kernel_operator = _ContractionOperator(_contract_by_kernels)
