"""The pass for array libraries: the ops that write one tensor share a multiply.

Their operands go side by side, and their weights lie in a row already.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ..core import Signature, letters
from ..core.signature import Sets
from .program import Program
from .stages import suffix
from .steps import Factor, Index, Name, Part, Step, Sum, Type, Update, Width

_Operands = tuple[Factor, ...]


def stacked(
    program: Program, signature: Signature, done: Mapping[Factor, Factor] | None = None
) -> Program:
    """The ops whose weights are in `done` are there already, in that factor."""
    done = done or {}
    highest = max(x.order for x in signature.inputs + signature.outputs)

    def is_full_size(update: Update) -> bool:
        """Such an operand is multiplied as it is, so that no permuted copy is kept."""
        x = update.factors[0].value
        order = len(x.type.sets)
        return order > 1 and (x.stage == "enter" or order == highest)

    def multiplies_of(step: Sum) -> list[list[Update]]:
        updates = [update for update in step.updates if update.matrix not in done]
        rest = [update for update in updates if not is_full_size(update)]
        return [[u] for u in updates if is_full_size(u)] + [rest] * bool(rest)

    mixes = {
        step: multiplies_of(step)
        for step in program.of_kind(Sum)
        if step.stage == "mix"
    }
    operands = {
        _operands(updates): step.type.sets
        for step, multiplies in mixes.items()
        for updates in multiplies
        if not is_full_size(updates[0])
    }
    totals, seen = Counter(operands.values()), Counter[Sets]()
    stacks: dict[_Operands, Factor] = {}
    for factors, sets in operands.items():
        seen[sets] += 1
        name = f"x_kappa{len(sets)}"
        if not signature.is_plain:
            name = "_".join(["stack", *(s.replace("_", "__") for s in sets)])
        name += f"_{seen[sets]}" * (totals[sets] > 1)
        stack = side_by_side(factors, sets)
        if not stack.name:
            stack = replace(stack, name=Name(name), stage="reduce")
        stacks[factors] = stack.whole

    def rule(step: Sum, original: Sum) -> Step:
        if original not in mixes:
            return step
        ready = (done[f] for u in original.updates for f in u.factors if f in done)
        terms = [Update(step.whole.at, (factor,)) for factor in dict.fromkeys(ready)]
        for updates in mixes[original]:
            first = updates[0]
            x = first.factors[0] if is_full_size(first) else stacks[_operands(updates)]
            terms.append(_multiply(x, updates))
        total = None
        for term in terms:
            total = replace(step, updates=(term,), into=total)
        return total or step

    return program.with_sums(rule).by_stage()


def side_by_side(factors: Sequence[Factor], sets: Sets = ()) -> Step:
    """Tensors along their channels, or matrices one above the other."""
    value, at = factors[0]
    if len(factors) == 1 and factors[0] == value.whole:
        return value
    widths: list[Width] = []
    updates = []
    target = Index(tuple(range(len(sets))), at.channels)
    for factor in factors:
        start, rows = len(widths), factor.at.part or Part(0, 1)
        widths += factor.value.type.channels[0] * (rows.stop - rows.start)
        part = Part(start, len(widths)) if factors[1:] else None
        updates.append(Update(target._replace(part=part), (factor,)))
    channels = tuple(widths), *value.type.channels[1:]
    return Sum(Type(sets, channels, value.type.batched), tuple(updates))


def _operands(updates: Sequence[Update]) -> _Operands:
    return tuple(update.factors[0] for update in updates)


def _multiply(x: Factor, updates: Sequence[Update]) -> Update:
    """The one update that does these, given their operands side by side."""
    if updates[0].factors[2:]:  # a scale for each op's channels
        (scale,) = _runs([update.factors[1] for update in updates])
        scaled = Update(x.value.whole.at, (x.value.whole, scale))
        x = x._replace(value=Sum(x.value.type, (scaled,)))
    runs = _runs([update.factors[-1] for update in updates])
    matrix = side_by_side(runs).whole if runs[1:] else runs[0]
    return Update(updates[0].target, (x, matrix))


def _runs(rows: Sequence[Factor]) -> list[Factor]:
    """One factor for the adjacent rows of each parameter."""
    runs = []
    for value, alike in groupby(rows, key=lambda row: row.value):
        indices = [row.at for row in alike]
        parts = [at.part for at in indices if at.part]
        terms = tuple(term for part in parts for term in part.terms)
        pattern, key = terms[0].op.output_pattern, parts[0].key
        if terms[1:]:
            key = suffix(pattern, "along") or letters(pattern.labels)
        part = Part(parts[0].start, parts[-1].stop, terms, key)
        runs.append(Factor(value, indices[0]._replace(part=part)))
    return runs
