"""An op on a product in plain words, by its usual name where it has one."""

from collections.abc import Sequence
from dataclasses import dataclass

from .describe import listed, ordinal, reading, turning, writing
from .ops import Op
from .partitions import Labels


def describe_product(op: Op, names: Sequence[str], labels: Sequence[Labels]) -> str:
    """`describe` for a product, whose factors have these names and letters.

    What is done to one factor alone stands in brackets after its name.
    """
    tensors = [*labels, op.outputs]
    linked = {v for v in op.inputs if sum(v in axes for axes in tensors) > 1}
    factors = []
    for name, axes in zip(names, labels, strict=True):
        left = tuple(v for v in dict.fromkeys(axes) if v in linked)
        steps = reading(Op.of(axes, left).input_pattern) if left != axes else []
        factors.append(_Factor(name, left, tuple(steps)))
    result = tuple(v for v in dict.fromkeys(op.outputs) if v in linked)
    clauses = _matrix_product(factors, result) or _aligned_product(factors, result)
    if not clauses:
        links = _links(op, names, labels)
        outer = not links and sum(bool(factor.axes) for factor in factors) > 1
        kind = "outer " * outer
        if _is_order_k_product(factors, result):
            kind = f"order-{len(result)} "
        clauses = [f"the {kind}product of {listed(map(str, factors))}", *links]
        clauses += turning(op)
    return ", ".join([*clauses, *writing(op.output_pattern)])


@dataclass(frozen=True)
class _Factor:
    """`axes` are the letters that are left after the `steps` that act on it alone."""

    name: str
    axes: Labels
    steps: tuple[str, ...]

    def facing(self, axes: Labels) -> str:
        """Its text, transposed if it needs that to have `axes`."""
        steps = self.steps + ("transposed",) * (axes != self.axes)
        return f"{self.name} ({', '.join(steps)})" if steps else self.name

    def __str__(self) -> str:
        return self.facing(self.axes)


def _matrix_product(factors: Sequence[_Factor], result: Labels) -> list[str]:
    """A matrix times a matrix or a vector, summed over one index."""
    if len(factors) != 2 or not result:
        return []
    first, second = factors if result[0] in factors[0].axes else factors[::-1]
    shared = tuple({*first.axes} & {*second.axes})
    if len(shared) != 1 or shared[0] in result or len(first.axes) != 2:
        return []
    if len(second.axes) == 1:
        way = "first index to its second", "second index to its first"
        along = f"{first}, from its {way[first.axes.index(*shared)]}"
        return [f"message passing: {second} summed along {along}"]
    left, right = first.facing(result[:1] + shared), second.facing(shared + result[1:])
    return [f"the matrix product of {left} and {right}"] * (len(second.axes) == 2)


def _aligned_product(factors: Sequence[_Factor], result: Labels) -> list[str]:
    """Factors that all have the same letters, of which all or none are summed."""
    axes = result or factors[0].axes
    orders = [axes, axes[::-1]] if len(axes) == 2 else [axes]
    if not axes or any(factor.axes not in orders for factor in factors):
        return []
    kind = "entrywise" if result else "inner"
    return [f"the {kind} product of {listed(f.facing(axes) for f in factors)}"]


def _is_order_k_product(factors: Sequence[_Factor], result: Labels) -> bool:
    """Maron et al.'s: each of k factors has the summed letter at another of k axes."""
    summed = {v for factor in factors for v in factor.axes} - {*result}
    wanted = {
        (*result[:i], v, *result[i + 1 :]) for i in range(len(result)) for v in summed
    }
    axes = {factor.axes for factor in factors}
    return len(result) == len(factors) == len(wanted) and wanted == axes


def _links(op: Op, names: Sequence[str], labels: Sequence[Labels]) -> list[str]:
    """A clause for each letter that several factors have."""
    titles = list(names)
    for i, name in enumerate(names):
        if names.count(name) > 1:
            titles[i] = f"the {ordinal(names[: i + 1].count(name))} {name}"
    clauses = []
    for v in dict.fromkeys(op.inputs):
        (axis, title), *others = (
            (ordinal(axes.index(v) + 1), title)
            for title, axes in zip(titles, labels, strict=True)
            if v in axes
        )
        if others:
            verb = "matching" if v in op.outputs else "contracting"
            rest = listed(f"the {place} of {name}" for place, name in others)
            clauses.append(f"{verb} the {axis} index of {title} with {rest}")
    return clauses
