"""Rewriting weights from one form into another, with the function unchanged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isclose
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..core import Op, Symmetry, bell, orbit_expansion, representative
from ..core.listing import some
from ..errors import PermeqError
from ..spec.options import whole_number
from ..spec.selection import MAX_OPS
from .form import Form, layer_form, mean, plain_sum

# Scales are ratios of small polynomials in n. One that is the same at both of
# these sizes is taken to be constant.
_PROBE_SIZES = (101, 1009)


class _Term(NamedTuple):
    """The source's op in `slot` contains `coefficient` times the target's `op`."""

    slot: int
    op: Op
    coefficient: float


def copy_weights(source: Any, target: Any, n: int | None = None) -> None:
    """Make the generated layer `target` compute what `source` does, in place.

    Weights go by op name, and ops that `source` lacks become 0. The layers may
    differ in basis, layout, dtype and `reference_n`. Where they can agree at one
    size only (another aggregation, or another basis under "mean"), give it as `n`.
    Without an exact equivalent this raises PermeqError and changes nothing.
    """
    form = layer_form(source, "source")
    assign(target, layer_form(target, "target"), form, source.weight, source.bias, n)


def assign(
    layer: Any,
    target: Form,
    source: Form,
    weight: Tensor,
    bias: Tensor | None,
    n: int | None,
) -> None:
    """Set `layer`, whose form is `target`, from parameters in the form `source`."""
    _check_compatible(source, target)
    if weight.shape[1:] != layer.weight.shape[1:]:
        raise PermeqError(
            f"{source.name} maps {weight.shape[1]} channels to {weight.shape[2]}, "
            f"but {target.name} maps {layer.in_channels} to {layer.out_channels}"
        )
    if not isinstance(layer.weight, nn.Parameter) or layer.weight.is_meta:
        raise PermeqError(
            f"{target.name} has no stored weight to fill: load it before adding a "
            "parametrization, and not on the meta device"
        )
    terms = _scaled(list(_terms(source.ops, source, target)), source, target, n)
    new_weight, absent = _combine(terms, weight, target.ops, target.symmetric)
    if absent:
        raise PermeqError(
            f"{source.name} needs ops that {target.name} lacks: {some(absent)}. "
            "Generate the layer with them, or with all its ops."
        )
    terms = [] if bias is None else list(_terms(source.biases, source, target))
    biases = () if layer.bias is None else target.biases
    values = weight.new_zeros(0, weight.shape[2]) if bias is None else bias
    new_bias, absent = _combine(terms, values, biases, target.symmetric)
    if absent:
        raise PermeqError(
            f"{source.name} has a bias, so build {target.name} with bias=True"
        )
    with torch.no_grad():
        layer.weight.copy_(new_weight)
        if layer.bias is not None:
            layer.bias.copy_(new_bias)


def _check_compatible(source: Form, target: Form) -> None:
    if source.orders != target.orders:
        raise PermeqError(
            f"{source.name} is a {source.orders} layer, "
            f"but {target.name} is {target.orders}"
        )
    for side, has, needs in (
        ("input", source.symmetric_input, target.symmetric_input),
        ("output", source.symmetric_output, target.symmetric_output),
    ):
        if needs and not has:
            raise PermeqError(
                f"{target.name} has a symmetric {side} and {source.name} does not: "
                "generate the layer without that --symmetric option"
            )
    if source.basis != target.basis:
        widest = max((*source.ops, *source.biases), key=lambda op: len(op.roles))
        if (count := bell(len(widest.roles))) > MAX_OPS:
            raise PermeqError(
                f"{widest} is a sum of {count:,} {target.basis} ops, more than a "
                f"layer can have: generate the layer with --basis {source.basis}"
            )


def _terms(ops: Sequence[Op], source: Form, target: Form) -> Iterator[_Term]:
    spread = source.symmetric_output and not target.symmetric_output
    same_basis = source.basis == target.basis
    for slot, op in enumerate(ops):
        images = _output_permutations(op) if spread else [op]
        for image in images:
            parts = {image: 1} if same_basis else orbit_expansion(image)
            for term, mu in parts.items():
                # A diagram op is the plain sum of the same coarser orbit ops.
                coefficient = mu if source.basis == "orbit" else 1
                yield _Term(slot, term, coefficient / len(images))


def _output_permutations(op: Op) -> list[Op]:
    """The distinct ops that permuting the output axes makes of `op`."""
    found, seen = [op], {op}
    for known in found:
        for axis in range(1, op.k2):
            outputs = list(known.outputs)
            outputs[0], outputs[axis] = outputs[axis], outputs[0]
            if (image := Op.of(known.inputs, outputs)) not in seen:
                seen.add(image)
                found.append(image)
    return found


def _scaled(
    terms: list[_Term], source: Form, target: Form, n: int | None
) -> list[_Term]:
    """`terms` with both layers' aggregations folded into their coefficients."""

    def ratio(term: _Term, form: Form, size: int) -> float:
        return source.scale(source.ops[term.slot], size) / form.scale(term.op, size)

    def fits_every_size(form: Form) -> bool:
        return all(
            isclose(*(ratio(term, form, size) for size in _PROBE_SIZES))
            for term in terms
        )

    if source.takes_maxima != target.takes_maxima and any(
        op.summation for op in source.ops
    ):
        raise PermeqError(
            f"no weights turn {source.name} into {target.name}: maxima are not "
            "sums. Build both with the same aggregation."
        )
    if n is not None:
        whole_number("n", n, 1)
    elif not fits_every_size(target):
        fixes = [
            f"build the layer with aggregation={name!r}"
            for name, scale in (("mean", mean), ("sum", plain_sum))
            if fits_every_size(replace(target, scale=scale))
        ]
        if source.basis != target.basis:
            fixes.append(f"generate the layer with --basis {source.basis}")
        fixes.append("pass n= if every sample has that one size")
        raise PermeqError(
            f"{source.name} and {target.name} scale their ops differently as n "
            f"changes, so no weights agree at every size: {', or '.join(fixes)}"
        )
    size = n or _PROBE_SIZES[0]
    return [
        term._replace(coefficient=term.coefficient * ratio(term, target, size))
        for term in terms
    ]


def _combine(
    terms: Sequence[_Term],
    values: Tensor,
    ops: Sequence[Op],
    symmetric: Symmetry | None,
) -> tuple[Tensor, list[Op]]:
    """A value for each of `ops`, and the other ops whose value is not 0."""
    rounding = 4 * torch.finfo(values.dtype).eps
    values = values.detach().cpu().double()
    rows = {representative(op, symmetric): row for row, op in enumerate(ops)}
    combined = values.new_zeros(len(ops), *values.shape[1:])
    homeless: dict[Op, list[_Term]] = defaultdict(list)
    for term in terms:
        op = representative(term.op, symmetric)
        if op in rows:
            combined[rows[op]].add_(values[term.slot], alpha=term.coefficient)
        else:
            homeless[op].append(term)
    absent = []
    for op, own in homeless.items():
        parts = torch.stack([values[term.slot] * term.coefficient for term in own])
        if not (parts.sum(0).abs() <= rounding * parts.abs().sum(0)).all():
            absent.append(op)
    return combined, sorted(absent)
