"""A layer explained: its ops, shared sums, schedule and cost."""

from collections import Counter
from math import comb, factorial

from ...backends.python.source import wrap
from ...backends.render import render
from ...core import Labels, Pattern, bell, op_counts, pattern_count
from ...core.partitions import relabel
from ...errors import PermeqError
from ...program.cost import bias_count, layer_costs
from ...program.schedule import Schedule, input_name
from ...spec.selection import Selection
from ..table.plain import WIDTH, aligned
from ..table.rows import counted
from .figures import Sizes, number_lines, polynomial_lines
from .steps import broadcast_lines, mix_lines, reduce_lines

_MOST_SUMS_LISTED = 60


def explain_layer(selection: Selection, sizes: Sizes | None = None) -> str:
    """`sizes` adds the costs as numbers."""
    costs = layer_costs(selection)
    schedule = costs.schedule
    return render(
        "explain/layer.txt.jinja",
        selection=selection,
        op_total=counted(sum(selection.counts), "op"),
        bias_total=counted(bias_count(selection), "bias pattern"),
        count_lines=_count_lines(selection),
        sum_count_lines=_sum_count_lines(selection.k1),
        sum_lines=_sum_lines(schedule) if schedule else [],
        schedule=schedule,
        refusal=wrap(_refusal(selection), WIDTH),
        reduce_lines=reduce_lines(schedule) if schedule else [],
        mix_lines=mix_lines(schedule) if schedule else [],
        broadcast_lines=broadcast_lines(schedule) if schedule else [],
        polynomial_lines=polynomial_lines(costs),
        sizes=sizes,
        number_lines=number_lines(costs, sizes) if sizes else [],
    )


def _refusal(selection: Selection) -> str:
    try:
        selection.check_limits()
    except PermeqError as error:
        return f"Not listed, because this layer cannot be generated: {error}."
    return ""


def _count_lines(selection: Selection) -> list[str]:
    k1, k2 = selection.k1, selection.k2
    every = op_counts(k1, k2)
    head = ["kappa", "kappa!", f"T({k1}, kappa)", f"T({k2}, kappa)", "ops", "chosen"]
    rows = [
        [kappa, factorial(kappa), pattern_count(k1, kappa), pattern_count(k2, kappa)]
        + [every[kappa], chosen]
        for kappa, chosen in enumerate(selection.counts)
    ]
    total = ["total", "", "", "", f"{sum(every):,}", f"{sum(selection.counts):,}"]
    table = [head, *([f"{value:,}" for value in row] for row in rows), total]
    shown = len(head) - (selection.counts == every)
    return aligned([row[:shown] for row in table], right=range(shown))


def _sum_count_lines(k: int) -> list[str]:
    rows = [[s, comb(k, s), bell(s), comb(k, s) * bell(s)] for s in range(k + 1)]
    head = ["s", f"C({k}, s)", "B(s)", "tensors"]
    table = [head, *([f"{value:,}" for value in row] for row in rows)]
    return aligned([*table, ["total", "", "", f"{bell(k + 1):,}"]], right=range(4))


def _sum_lines(schedule: Schedule) -> list[str]:
    """The summation tensors that some op reads, whole or on a diagonal."""
    readers = Counter(_summation_tensor(op.input_pattern) for op in schedule.ops)
    if len(readers) > _MOST_SUMS_LISTED:
        return []
    tensors = sorted(readers, key=lambda tensor: (-tensor.order, tensor))
    rows = [[input_name(t), str(t), f"{readers[t]:,}"] for t in tensors]
    return aligned([["tensor", "einsum", "ops that read it"], *rows], right=[2])


def _summation_tensor(pattern: Pattern) -> Pattern:
    """The same sums as `pattern`, with no diagonal taken of the axes that remain."""
    kept = [axis for axis, block in enumerate(pattern.labels) if block in pattern.kept]
    labels: Labels = relabel(
        -1 - axis if axis in kept else block
        for axis, block in enumerate(pattern.labels)
    )
    return Pattern(labels, tuple(labels[axis] for axis in kept))
