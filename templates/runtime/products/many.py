"""Three or four dense factors, with no tensor above the largest factor or result."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..packing.indices import _is_tracing
from .adjoints import _Contraction, _contraction, _saving_factors
from .dense import _contract_pair, _multiply_and_sum, _terms, _with_wide_sums


def _contract_many(
    equation: str, *factors: Tensor, divisor: Tensor | float | None = None
) -> Tensor:
    """An einsum, channel by channel. A factor with one channel serves every channel."""
    return _with_wide_sums(_contract_dense, _terms(equation), factors, divisor)


def _contract_dense(terms: Sequence[str], factors: Sequence[Tensor]) -> Tensor:
    def contract(terms: Sequence[str], factors: Sequence[Tensor]) -> Tensor:
        if not _is_tracing() and any(map(_is_batched_gradient, factors)):
            return _multiply_and_sum(terms, factors)
        if len(factors) == 2:
            return _contract_pair(terms, factors)
        # A gradient needs each letter to lie in another tensor too.
        letters = "".join(terms)
        kept = ["".join([a for a in term if letters.count(a) > 1]) for term in terms]
        triples = zip(terms, kept, factors, strict=False)
        factors = [_multiply_and_sum([old, new], [x]) for old, new, x in triples]
        return _saving_factors(_in_slices, _contraction(kept, factors), factors)

    sizes = _letter_sizes(terms, factors)
    return _pairs_first(
        contract, terms, factors, lambda term: math.prod([sizes[a] for a in term])
    )


def _is_batched_gradient(x: Tensor) -> bool:
    """Whether x comes from is_grads_batched=True, which has no einsum."""
    return torch._C._functorch.is_legacy_batchedtensor(x)


def _letter_sizes(terms: Sequence[str], factors: Sequence[Tensor]) -> dict[str, int]:
    return {
        letter: x.shape[axis - len(term) - 1]
        for x, term in zip(factors, terms, strict=False)
        for axis, letter in enumerate(term)
    }


def _pairs_first(
    contract: Callable[[Sequence[str], Sequence[Tensor]], Tensor],
    terms: Sequence[str],
    factors: Sequence[Tensor],
    count_cells: Callable[[str], int],
) -> Tensor:
    """Contracts the cheapest pair whose result is small enough, while there is one."""

    def cells(term: str) -> int:
        # A trace serves every size, so there only the order counts.
        return 8 ** len(term) if _is_tracing() else count_cells(term)

    while len(factors) > 2:
        choices, limit = [], max([cells(term) for term in terms])
        for i, j in itertools.combinations(range(len(factors)), 2):
            rest = [k for k in range(len(terms)) if k not in (i, j)]
            both = "".join(dict.fromkeys(terms[i] + terms[j]))
            kept = "".join([a for a in both if any(a in terms[k] for k in rest)])
            if cells(kept) <= limit:
                choices.append((cells(both) + cells(kept), i, j, kept, rest))
        if not choices:
            break
        _, i, j, kept, rest = sorted(choices)[0]
        pair = contract([terms[i], terms[j], kept], [factors[i], factors[j]])
        terms = [kept, *(terms[k] for k in rest)]
        factors = [pair, *(factors[k] for k in rest[:-1])]
    return contract(terms, factors)


def _in_slices(contraction: _Contraction, factors: Sequence[Tensor]) -> Tensor:
    """Loops over the letter that most factors have. A compiler makes its own loop."""
    terms = contraction.terms()
    if _is_tracing() or not all(x.numel() for x in factors):
        return contraction.narrowed(_multiply_and_sum(terms, factors))
    letters, result = "".join(terms[:-1]), terms[-1]
    letter = max(letters, key=lambda each: (letters.count(each), each not in result))
    size = _letter_sizes(terms, factors)[letter]
    slices = [
        x.unbind(term.index(letter) - len(term) - 1) if letter in term else [x] * size
        for x, term in zip(factors, terms, strict=False)
    ]
    rest = [term.replace(letter, "") for term in terms]
    parts = (_contract_dense(rest, each) for each in zip(*slices, strict=True))
    if letter in result:
        y = torch.stack(list(parts), result.index(letter) - len(result) - 1)
    else:
        y = functools.reduce(torch.add, parts)
    return contraction.narrowed(y)
