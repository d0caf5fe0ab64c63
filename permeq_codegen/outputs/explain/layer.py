"""A layer explained: its ops, shared sums, schedule and cost."""

from collections import Counter
from math import comb, factorial

from ...backends.python.source import wrap
from ...backends.render import render
from ...core import Labels, Pattern, TensorSpec, bell, op_counts, pattern_count
from ...core.listing import counted
from ...core.partitions import relabel
from ...errors import PermeqError
from ...program.cost import bias_count, layer_costs
from ...program.passes import for_autograd
from ...program.products import factor_patterns
from ...program.stages import input_name
from ...spec.selection import Selection
from ..table.plain import WIDTH, aligned
from .figures import Sizes, number_lines, polynomial_lines
from .steps import stage_lines

_MOST_SUMS_LISTED = 60


def explain_layer(selection: Selection, sizes: Sizes | None = None) -> str:
    """`sizes` adds the costs as numbers."""
    costs = layer_costs(selection)
    program, plain = costs.program, selection.signature.is_plain
    stages = {}
    if program:
        schedule = for_autograd(program.schedule)
        stages = {
            "prepare": stage_lines(program, "prepare", "enter"),
            "reduce": stage_lines(schedule, "reduce"),
            "mix": stage_lines(schedule, "mix"),
            "broadcast": stage_lines(schedule, "broadcast"),
            "finish": stage_lines(program, "leave", "finish"),
        }
    return render(
        "explain/layer.txt.jinja",
        selection=selection,
        op_total=counted(sum(selection.counts), "op"),
        bias_total=counted(bias_count(selection), "bias pattern"),
        count_lines=_count_lines(selection) if plain else _pair_lines(selection),
        sum_count_lines=_sum_count_lines(selection.k1) if plain else [],
        sum_lines=_sum_lines(selection) if program else [],
        stages=stages,
        refusal=wrap(_refusal(selection), WIDTH),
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


def _pair_lines(selection: Selection) -> list[str]:
    rows = [["input", "output", "ops", "chosen"]]
    for pair, chosen in selection.pair_counts.items():
        counts = sum(pair.counts()), sum(chosen)
        rows.append([str(pair.source), str(pair.target), *(f"{c:,}" for c in counts)])
    shown = 4 - all(row[2] == row[3] for row in rows[1:])
    return aligned([row[:shown] for row in rows], right=[2, 3])


def _sum_lines(selection: Selection) -> list[str]:
    """The summation tensors that some op reads, whole or on a diagonal."""
    readers = Counter(
        (x, _summation_tensor(pattern))
        for pair, ops in selection.diagram_pairs.items()
        for op in ops
        for x, pattern in _operands(pair.source, op.input_pattern)
    )
    if len(readers) > _MOST_SUMS_LISTED:
        return []
    place = selection.signature.inputs.index
    tensors = sorted(readers, key=lambda t: (place(t[0]), -t[1].order, t[1]))
    rows = [[input_name(x, p), str(p), f"{readers[x, p]:,}"] for x, p in tensors]
    return aligned([["tensor", "einsum", "ops that read it"], *rows], right=[2])


def _operands(source: TensorSpec, read: Pattern) -> list[tuple[TensorSpec, Pattern]]:
    factors = factor_patterns(source, read.labels, read.kept)
    return [(x, pattern) for x, pattern, _ in factors] or [(source, read)]


def _summation_tensor(pattern: Pattern) -> Pattern:
    """The same sums as `pattern`, with no diagonal taken of the axes that remain."""
    kept = [axis for axis, block in enumerate(pattern.labels) if block in pattern.kept]
    labels: Labels = relabel(
        -1 - axis if axis in kept else block
        for axis, block in enumerate(pattern.labels)
    )
    return Pattern(labels, tuple(labels[axis] for axis in kept))
