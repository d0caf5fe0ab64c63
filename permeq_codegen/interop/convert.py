"""Rewriting weights from one form into another, with the function unchanged."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import isclose, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core import Op, Pair, Term, bell, orbit_expansion
from ..core.listing import some
from ..errors import PermeqError
from ..spec.options import whole_number
from ..spec.reading import MAX_OPS
from .form import (
    FACTORS,
    Form,
    Values,
    channels,
    layer_form,
    layer_values,
    mean,
    plain_sum,
)

Size = int | Mapping[str, int] | None

# Scales are ratios of small polynomials in the sizes. One that is the same near
# both of these is taken to be constant.
_PROBE_SIZES = (101, 1009)


class _Portion(NamedTuple):
    """The source's op in `slot` contains `coefficient` times the target's `op`."""

    slot: int
    op: Op
    coefficient: float


def copy_weights(source: Any, target: Any, n: Size = None) -> None:
    """Make the generated layer `target` compute what `source` does, in place.

    Weights go by op name, and ops that `source` lacks become 0. The layers may
    differ in storage, basis, layout, dtype, `reference_n` and `typical_n`, and
    factors are multiplied out for a target without them. Where the two can agree
    at one size only, give it as `n`: a dict, if there are several index sets.
    Without an exact equivalent this raises PermeqError and changes nothing.
    """
    form = layer_form(source, "source")
    assign(target, layer_form(target, "target"), form, layer_values(source, form), n)


def assign(layer: Any, target: Form, source: Form, values: Values, n: Size) -> None:
    """Set `layer`, whose form is `target`, from parameters in the form `source`."""
    _check_compatible(source, target)
    _check_aggregations(source, target)
    sizes = _sizes(n, target)
    new = {k: torch.zeros_like(v) for k, v in layer_values(layer, target).items()}
    for pair in source.ops:
        new |= _weights(layer, target, source, pair, values, sizes)
    for pair, ops in source.biases.items():
        if (name := source.signature.bias_parameter(pair.target)) in values:
            portions = list(_portions(pair, ops, source, target))
            rows = target.biases[pair] if name in new else ()
            if _absent(portions, values[name], _rows(pair, rows, target)):
                raise PermeqError(
                    f"{source.name} has a bias, so build {target.name} with bias=True"
                )
            if rows:
                new[name] = _combined(portions, values[name], _rows(pair, rows, target))
    for pair in target.ops:
        if pair.parameter("in_scale") in new:
            del new[pair.parameter()]
    stored = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
    if computed := [name for name in new if name not in stored]:
        raise PermeqError(
            f"{target.name} has no stored {computed[0]} to fill: load it before "
            "adding a parametrization"
        )
    with torch.no_grad():
        for name, value in new.items():
            stored[name].copy_(value)


def _weights(
    layer: Any,
    target: Form,
    source: Form,
    pair: Pair,
    values: Values,
    sizes: Mapping[str, int],
) -> Values:
    """The target's parameters for the ops between one pair of tensors."""
    weight, wanted = values[pair.parameter()], channels(layer, pair)
    if weight.shape[1:] != wanted:
        raise PermeqError(
            f"{source.name} maps {weight.shape[1]} channels to {weight.shape[2]}, but "
            f"{target.name} maps {wanted[0]} to {wanted[1]}"
            + f" in {pair}" * pair.is_named
        )
    portions = list(_portions(pair, source.ops[pair], source, target))
    portions = _scaled(portions, pair, source, target, sizes)
    rows = _rows(pair, target.ops.get(pair, ()), target)
    factorized = hasattr(layer, pair.parameter("in_scale"))
    new: Values = {}
    if "exponent" in values and values["exponent"].any():
        exponent = weight.new_zeros(weight.shape[:2], dtype=torch.float64)
        exponent[: len(values["exponent"])] = values["exponent"]
        growth = _growth(source, target, sizes, factorized) ** exponent
        weight = weight * growth[:, :, None]
        if target.typical_n is not None:
            # With exponents, no two of the source's ops share one of the target's.
            ones = {op: _Portion(slot, op, 1) for slot, op, _ in portions}.values()
            new["exponent"] = _combined(ones, exponent, rows)[: len(layer.exponent)]
    if absent := _absent(portions, weight, rows):
        raise PermeqError(
            f"{source.name} needs ops that {target.name} lacks: "
            f"{some([Term(pair, op) for op in absent])}. "
            "Generate the layer with them, or with all its ops."
        )
    if not factorized:
        return (
            new | {pair.parameter(): _combined(portions, weight, rows)} if rows else {}
        )
    if pair.parameter("in_scale") not in values:
        raise PermeqError(
            f"{source.name} has full matrices, which have no exact factors: generate "
            f"{target.name} without --factorized"
        )
    for kind in FACTORS:
        factor = values[name := pair.parameter(kind)]
        new[name] = (
            _combined(portions, factor, rows) if kind.endswith("scale") else factor
        )
    return new


def _growth(
    source: Form, target: Form, sizes: Mapping[str, int], factorized: bool
) -> float:
    """The part of n / typical_n that has to move into the weights."""
    fix = f"with --exponents, and build it with typical_n={source.typical_n}"
    if (size := target.typical_n or sizes.get("n")) is None:
        raise PermeqError(
            f"{source.name} has learned exponents of n, which no fixed weights can "
            f"match: generate {target.name} {fix}; or pass n= if every sample has "
            "that one size"
        )
    if factorized and size != source.typical_n:
        raise PermeqError(
            f"{source.name} has learned exponents of n, which factors cannot absorb: "
            f"generate {target.name} without --factorized, or {fix}"
        )
    return size / (source.typical_n or size)


def _sizes(n: Size, form: Form) -> dict[str, int]:
    sets = form.signature.sets or ("n",)
    if n is None:
        return {}
    given = n if isinstance(n, Mapping) else {sets[0]: n}
    if not given.keys() <= {*sets} or (given is not n and sets[1:]):
        raise PermeqError(f"n must be a dict by index set ({some(sets)}), got {n}")
    return {name: whole_number("n", size, 1) for name, size in given.items()}


def _check_compatible(source: Form, target: Form) -> None:
    for side, tensors, others in (
        ("input", source.signature.inputs, target.signature.inputs),
        ("output", source.signature.outputs, target.signature.outputs),
    ):
        for tensor in tensors:
            if tensor not in others:
                raise PermeqError(
                    f"{source.name} is a {source.orders} layer, but {target.name} is "
                    f"{target.orders}, without the {side} {tensor}"
                )
            if target.is_symmetric(side, tensor) > source.is_symmetric(side, tensor):
                raise PermeqError(
                    f"{target.name} has a symmetric {side} and {source.name} does not: "
                    "generate the layer without that --symmetric option"
                )


def _check_aggregations(source: Form, target: Form) -> None:
    sums = [p for p, ops in source.ops.items() if any(op.summation for op in ops)]
    orders = [x.order for pair in sums for x in pair.source.operands]
    listed = source.sparse and target.sparse and max(orders, default=0) > 1
    if sums and source.takes_maxima != target.takes_maxima:
        reason = "maxima are not sums"
    elif listed and (source.scale is mean) != (target.scale is mean):
        reason = "a sparse mean divides by the number of stored cells"
    else:
        return
    raise PermeqError(
        f"no weights turn {source.name} into {target.name}: {reason}. Build both "
        "with the same aggregation."
    )


def _portions(
    pair: Pair, ops: Sequence[Op], source: Form, target: Form
) -> Iterator[_Portion]:
    y = pair.target
    spread = source.is_symmetric("output", y) and not target.is_symmetric("output", y)
    first = cache(lambda op: pair.representative(op, target.symmetric))
    for slot, op in enumerate(ops):
        images = pair.images(op, "output") if spread else [op]
        for image in images:
            for part, coefficient in _in_basis(Term(pair, image), source, target):
                yield _Portion(slot, first(part), coefficient / len(images))


def _in_basis(term: Term, source: Form, target: Form) -> list[tuple[Op, int]]:
    if source.basis == target.basis:
        return [(term.op, 1)]
    count = prod(map(bell, Counter(term.variable_sets.values()).values()))
    if count > MAX_OPS:
        raise PermeqError(
            f"{term} is a sum of {count:,} {target.basis} ops, more than a "
            f"layer can have: generate the layer with --basis {source.basis}"
        )
    # A diagram op is the plain sum of the same coarser orbit ops.
    parts = orbit_expansion(term.op, term.pair.sets).items()
    return [(op, mu if source.basis == "orbit" else 1) for op, mu in parts]


def _scaled(
    portions: list[_Portion],
    pair: Pair,
    source: Form,
    target: Form,
    n: Mapping[str, int],
) -> list[_Portion]:
    """`portions` with both layers' aggregations folded into the coefficients."""

    def ratios(form: Form, probe: int) -> list[float]:
        sizes = {name: n.get(name, probe + i) for i, name in enumerate(pair.orders)}
        old = [source.scale(Term(pair, op), sizes) for op in source.ops[pair]]
        new = cache(lambda op: form.scale(Term(pair, op), sizes))
        return [old[portion.slot] / new(portion.op) for portion in portions]

    def fits(form: Form) -> bool:
        return all(map(isclose, *(ratios(form, probe) for probe in _PROBE_SIZES)))

    if not fits(target):
        fixes = [
            f"build the layer with aggregation={name!r}"
            for name, scale in (("mean", mean), ("sum", plain_sum))
            if fits(replace(target, scale=scale))
        ]
        if source.basis != target.basis:
            fixes.append(f"generate the layer with --basis {source.basis}")
        sets = f" for {some(list(pair.orders))}" * (len(target.signature.sets) > 1)
        fixes.append(f"pass n={sets} if every sample has that one size")
        raise PermeqError(
            f"{source.name} and {target.name} scale their ops differently as n "
            f"changes, so no weights agree at every size: {', or '.join(fixes)}"
        )
    return [
        portion._replace(coefficient=portion.coefficient * ratio)
        for portion, ratio in zip(
            portions, ratios(target, _PROBE_SIZES[0]), strict=True
        )
    ]


def _rows(pair: Pair, ops: Sequence[Op], form: Form) -> dict[Op, int]:
    return {pair.representative(op, form.symmetric): row for row, op in enumerate(ops)}


def _combined(
    portions: Iterable[_Portion], values: Tensor, rows: Mapping[Op, int]
) -> Tensor:
    values = values.double()
    combined = values.new_zeros(len(rows), *values.shape[1:])
    for slot, op, coefficient in portions:
        if op in rows:
            combined[rows[op]].add_(values[slot], alpha=coefficient)
    return combined


def _absent(
    portions: Iterable[_Portion], values: Tensor, rows: Mapping[Op, int]
) -> list[Op]:
    """The ops without a row whose value is not 0, to within rounding."""
    rounding = 4 * torch.finfo(values.dtype).eps
    without_row = defaultdict(list)
    for portion in portions:
        if portion.op not in rows:
            without_row[portion.op].append(portion)
    absent = []
    for op, terms in without_row.items():
        parts = torch.stack([values[s.slot].double() * s.coefficient for s in terms])
        if not (parts.sum(0).abs() <= rounding * parts.abs().sum(0)).all():
            absent.append(op)
    return sorted(absent)
