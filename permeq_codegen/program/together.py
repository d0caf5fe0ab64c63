"""Joining the steps on a full-size [cells, channels] tensor into few passes."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce

from .program import Program
from .spaces import (
    AddProducts,
    Along,
    Collect,
    Gather,
    Map,
    Part,
    Pool,
    Scatter,
    Spread,
)
from .steps import Add, Mask, Matmul, Step


def in_few_passes(schedule: Program) -> Program:
    return _spread_outputs(_collect_inputs(schedule))


def _collect_inputs(schedule: Program) -> Program:
    """Otherwise each sum and diagonal of an input has a full-size gradient."""
    readers: dict[Step, list[Along]] = defaultdict(list)
    for step in schedule.of_kind(Along):
        x = step.inputs[0]
        if isinstance(x, Mask) and len(x.type.sets) > max(1, len(step.type.sets)):
            readers[x].append(step)
    collected: dict[Step, Step] = {}

    def rule(step: Step, original: Step) -> Step:
        alike = readers.get(original.inputs[0], []) if original.inputs else []
        if len(alike) < 2 or original not in alike:
            return step
        alike, (x,) = sorted(alike, key=lambda s: _order(s.map)), step.inputs
        if x not in collected:
            maps, name = tuple(s.map for s in alike), f"parts{x.name[1:]}"
            collected[x] = Collect((x,), maps, name=name, stage="reduce")
        part = Part((collected[x],), [*alike].index(original), step.type.sets)
        return replace(part, name=step.name, stage=step.stage, serves=step.serves)

    return schedule.rewritten(rule)


def _spread_outputs(schedule: Program) -> Program:
    """Otherwise each term of an output is a full-size tensor."""
    totals = {y.inputs[0] for y in schedule.results if len(y.type.sets) > 1}
    new: dict[Step, Step] = {}

    def rule(step: Step, original: Step) -> Step:
        new[original] = step
        if original not in totals:
            return step
        terms = _terms(original)
        if any(len(schedule.users[term]) > 1 for term in terms):
            return step
        return _assembled([new[term] for term in terms], step)

    return schedule.rewritten(rule)


def _terms(total: Step) -> list[Step]:
    terms = []
    while isinstance(total, Add):
        total, term = total.inputs
        terms.append(term)
    return [total, *reversed(terms)]


def _assembled(terms: list[Step], total: Step) -> Step:
    """The small terms make a new tensor, and the products are added into it."""

    def named(step: Step) -> Step:
        return replace(step, name=total.name, stage="broadcast")

    small = [
        term
        for term in terms
        if isinstance(term, Gather | Scatter)
        and not isinstance(term, Pool)
        and len(term.inputs[0].type.sets) < len(term.type.sets)
    ]
    if not small:
        return total
    small.sort(key=lambda term: _order(term.map))
    y = named(Spread(tuple(s.inputs[0] for s in small), tuple(s.map for s in small)))

    cells = small[0].map.larger
    products: dict[Step, dict[Map, Step]] = defaultdict(dict)
    others = []
    for term in (term for term in terms if term not in small):
        along, product = Map(cells, cells, tuple(range(len(cells.sets)))), term
        if isinstance(term, Gather):
            along, product = term.map, term.inputs[0]
        if isinstance(product, Matmul):
            products[product.inputs[0]][along] = product.inputs[1]
        else:
            others.append(term)
    for x, matrices in products.items():
        maps = sorted(matrices, key=_order)
        y = named(AddProducts((y, x, *map(matrices.__getitem__, maps)), tuple(maps)))
    return reduce(lambda y, term: named(Add((y, term))), others, y)


def _order(along: Map) -> tuple[int, ...]:
    """The same for an input and an output, so that they can share their tables."""
    return len(along.source.sets), *along.axes
