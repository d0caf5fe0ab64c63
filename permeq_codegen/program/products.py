"""A product is an input that is never stored.

What an op reads of it is one update: the contraction of each factor's own sums and
diagonals.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from ..core import Labels, Pattern, TensorSpec
from ..core.partitions import relabel
from ..core.signature import Sets
from .moves import distinct
from .program import Program
from .steps import Factor, Index, Name, Step, Sum, Update, Variables, Width, only_update


def source_width(source: TensorSpec) -> Width:
    return Width("product" if source.factors else "in", source.name)


def factor_patterns(
    product: TensorSpec, labels: Labels, kept: Variables
) -> list[tuple[TensorSpec, Pattern, Variables]]:
    """Each factor, what is needed of it, and the variables on the axes of that."""
    parts = product.split(labels)
    count = Counter(variable for part in parts for variable in set(part))
    found = []
    for factor, part in zip(product.factors, parts, strict=False):
        read = distinct(part)
        needed = tuple(v for v in read if v in kept or count[v] > 1)
        pattern = Pattern(relabel(part), tuple(map(read.index, needed)))
        found.append((factor, pattern, needed))
    return found


def contraction(step: Step) -> Update | None:
    """The update, if the step is one that multiplies the factors of a product."""
    update = only_update(step)
    return update if update and update.factors[1:] and step.stage == "reduce" else None


def through_contraction(update: Update) -> Update:
    """Any update of several factors, as one that reads a contraction of diagonals."""
    sets = update.variable_sets

    def made(variables: Variables, factors: Sequence[Factor], scales: Sets) -> Factor:
        at, kind = Index(variables), factors[0].value.type
        kind = kind._replace(sets=tuple(sets[v] for v in variables))
        return Factor(
            Sum(kind, (Update(at, tuple(factors), scales),), stage="reduce"), at
        )

    diagonals = [made(distinct(f.at.entities), [f], ()) for f in update.tensors]
    kept = tuple(v for v in distinct(update.target.entities) if v in sets)
    factors = made(kept, diagonals, update.scales), *filter(None, [update.matrix])
    return update._replace(factors=factors, scales=())


def in_pairs(program: Program) -> Program:
    """Three or four factors two at a time, the cheapest first.

    A pair is passed over if its result could be larger than every factor and the
    result, whatever the sizes.
    """

    def rule(step: Sum, original: Sum) -> Step:
        if not (update := contraction(step)):
            return step
        sets, factors, scales = update.variable_sets, [*update.factors], update.scales
        sizes = [Counter(s.type.sets) for s in (step, *step.inputs)]
        while factors[2:] and (pairs := _small_pairs(factors, update, sizes)):
            _, places, kept = min(pairs)
            two = [factors.pop(place) for place in reversed(places)][::-1]
            pair = Update(Index(kept), tuple(two))
            summed = tuple(sets[v] for v in pair.summed) if scales else ()
            scales = tuple((Counter(scales) - Counter(summed)).elements())
            value = Sum(
                step.type._replace(sets=tuple(sets[v] for v in kept)),
                (pair._replace(scales=summed),),
                name=Name(f"{step.name}_pair{len(update.factors) - len(factors) - 1}"),
                stage=step.stage,
            )
            factors.append(Factor(value, Index(kept)))
        return replace(step, updates=(Update(update.target, tuple(factors), scales),))

    return program.with_sums(rule)


def _small_pairs(
    factors: Sequence[Factor], whole: Update, sizes: Sequence[Counter[str]]
) -> list[tuple[tuple[int, int], tuple[int, int], Variables]]:
    """The cost of each, its places, and the variables that it must keep."""
    found, sets = [], whole.variable_sets
    for i, j in combinations(range(len(factors)), 2):
        both = distinct(factors[i].at.entities + factors[j].at.entities)
        others = [f.at for at, f in enumerate(factors) if at not in (i, j)]
        needed = {v for at in (whole.target, *others) for v in at.entities}
        kept = tuple(v for v in both if v in needed)
        if any(Counter(sets[v] for v in kept) <= size for size in sizes):
            found.append(((len(both), len(kept)), (i, j), kept))
    return found
