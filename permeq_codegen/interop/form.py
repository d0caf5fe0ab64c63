"""What a layer's parameters mean, apart from their values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from torch import Tensor

from ..core import Op, Pair, Signature, Symmetry, TensorSpec, Term
from ..core.signature_text import read_biases, read_ops, signature_of
from ..errors import PermeqError

Sizes = Mapping[str, float]
Scale = Callable[[Term, Sizes], float]
"""The factor on an op's plain sum, for a sample whose index sets have these sizes."""

Values = dict[str, Tensor]
"""Parameters under a generated layer's names, with a row for each op of a Form."""

FACTORS = ("in_scale", "in_mix", "out_scale", "out_mix")
_ATTRIBUTES = ("op_names", "bias_patterns", "basis", "symmetric", "aggregation")


def plain_sum(term: Term, sizes: Sizes) -> float:
    return 1.0


def mean(term: Term, sizes: Sizes) -> float:
    return 1 / prod(float(sizes.get(name) or 1) for name in term.summed_sets)


def fixed_mean(reference: Sizes) -> Scale:
    return lambda term, sizes: mean(term, reference)


@dataclass(frozen=True)
class Form:
    """y = sum of scale * op(x) @ weight, plus biases. A bias is an op on order 0."""

    name: str
    signature: Signature
    ops: Mapping[Pair, tuple[Op, ...]]
    biases: Mapping[Pair, tuple[Op, ...]]
    basis: str
    scale: Scale
    takes_maxima: bool = False
    symmetric: Symmetry | None = None
    typical_n: float | None = None  # where it has exponents
    sparse: bool = False

    @property
    def orders(self) -> str:
        if not self.signature.is_plain:
            return f"'{self.signature}'"
        return f"{self.signature.inputs[0].order}->{self.signature.outputs[0].order}"

    def is_symmetric(self, side: str, tensor: TensorSpec) -> bool:
        return self.symmetric in (side, "both") and len(set(tensor.sets)) < tensor.order


def layer_form(layer: Any, role: str) -> Form:
    """The form of a generated layer, which messages call "the `role`"."""
    if not all(hasattr(layer, name) for name in _ATTRIBUTES):
        raise PermeqError(
            f"the {role} must be an instance of a generated layer, such as "
            f"PermEq2to2(8, 8); got {type(layer).__name__}"
        )
    if any(parameter.is_meta for parameter in layer.parameters()):
        raise PermeqError(f"the {role} has no stored weight: it is on the meta device")
    signature = signature_of(layer)
    scale: Scale = mean if layer.aggregation == "mean" else plain_sum
    arguments = f"aggregation={layer.aggregation!r}"
    if (reference := layer.reference_n) is not None:
        arguments += f", reference_n={reference!r}"
        if not isinstance(reference, Mapping):
            reference = dict.fromkeys(signature.sets, reference)
        scale = fixed_mean(reference)
    return Form(
        name=f"the {role} ({arguments})",
        signature=signature,
        ops=read_ops(layer.op_names, signature),
        biases=read_biases(layer.bias_patterns, signature),
        basis=layer.basis,
        scale=scale,
        takes_maxima=layer.aggregation == "max",
        symmetric=layer.symmetric,
        typical_n=getattr(layer, "typical_n", None),
        sparse=getattr(layer, "storage", None) == "sparse",
    )


def layer_values(layer: Any, form: Form) -> Values:
    """Copies of a generated layer's parameters, and of the weights that they make."""
    kinds = "weight", *FACTORS, "exponent"
    names = [pair.parameter(kind) for pair in form.ops for kind in kinds]
    names += [form.signature.bias_parameter(y) for y in form.signature.outputs]
    found = {name: getattr(layer, name, None) for name in names}
    return {k: v.detach().cpu().clone() for k, v in found.items() if v is not None}


def channels(layer: Any, pair: Pair) -> tuple[int, int]:
    """Those of a pair's weights. A product is as wide as its widest factor."""
    reads, writes = layer.in_channels, layer.out_channels
    return (
        max(reads[x.name] if x.name else reads for x in pair.source.operands),
        writes[pair.target.name] if pair.target.name else writes,
    )


def multiplied_out(
    in_scale: Tensor, in_mix: Tensor, out_scale: Tensor, out_mix: Tensor
) -> Tensor:
    return in_scale[:, :, None] * in_mix + out_scale[:, None] * out_mix
