"""The passes behind --storage, where every tensor is [cells, channels].

Each value's type gets the space of its rows. A sum or diagonal of an input lives on the
cells that the input gives it. All else is computed on the cells that its user needs.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Literal

from ..core import Signature, TensorSpec, letters
from .moves import moves
from .products import contraction
from .program import Program, chain, ordered
from .spaces import Derived, Listed, Map, Space
from .stacking import side_by_side
from .stages import input_name, output_name, whole
from .steps import (
    Biases,
    Factor,
    Fold,
    Index,
    Name,
    Step,
    Sum,
    Update,
    Variables,
    only_update,
)


def tensor_space(
    tensor: TensorSpec, side: Literal["inputs", "outputs"], sparse: bool
) -> Space:
    if not sparse or tensor.order < 2:
        return Space(tensor.sets)
    name = (input_name if side == "inputs" else output_name)(tensor, whole(tensor))
    return Listed(tensor.sets, name, side=side, tensor=tensor)


def space_of(step: Step) -> Space:
    storage = step.type.storage
    return storage if isinstance(storage, Space) else Space(step.type.sets)


def is_gather(source: Variables, target: Variables) -> bool:
    """Whether each cell of the target reads one of the source. If not, it scatters."""
    return len(set(target)) == len(target) and set(source) <= set(target)


def map_of(step: Step, update: Update) -> Map:
    """The map that the update's first factor moves along."""
    value, at = update.factors[0]
    source, target = at.entities, update.target.entities
    read, written = space_of(value), space_of(step).rows
    if is_gather(source, target):
        return Map(written, read.rows, tuple(map(target.index, source)))
    if not is_gather(target, source):
        raise TypeError("cells move by one gather or one scatter, not by both")
    # A mean needs to know how many stored cells lie behind each row that it reads.
    read = read if update.summed else read.rows
    return Map(read, written, tuple(map(source.index, target)))


def stored_as_cells(program: Program, signature: Signature, sparse: bool) -> Program:
    cells = _Cells()
    for x, tensor in zip(program.inputs, signature.inputs, strict=True):
        cells.homes[x] = _stored(x, tensor_space(tensor, "inputs", sparse))
    for step in program.steps:
        cells.find_home(step)
    results = [
        cells.at(y, tensor_space(tensor, "outputs", sparse))
        for y, tensor in zip(program.results, signature.outputs, strict=True)
    ]
    statements = (
        new
        for old in program.statements
        for new in cells.made[old].values() or [cells.homes.get(old, old)]
    )
    inputs = map(cells.homes.__getitem__, program.inputs)
    stored = ordered(inputs, statements, results)
    return stored.by_stage() if cells.permuted else stored


def _stored(step: Step, space: Space) -> Step:
    return replace(step, type=step.type._replace(storage=space))


class _Cells:
    def __init__(self) -> None:
        self.homes: dict[Step, Step] = {}  # what is stored in one way for all users
        self.made: dict[Step, dict[Space, Step]] = defaultdict(dict)
        self.permuted: dict[tuple[Step, Variables], Step] = {}

    def find_home(self, step: Step) -> None:
        if step.type.rows is not None or step.type.is_matrix or not step.type.channels:
            self.homes[step] = step.reading(self.homes)
        elif (update := only_update(step)) and not (update.matrix or contraction(step)):
            value, at = update.factors[0]
            if value in self.homes and value.type.rows is None:
                large, small = at.entities, update.target.entities
                if {move.kind for move in moves(large, small)} <= {"diagonal", "sum"}:
                    space = _smaller(space_of(self.homes[value]), large, small, step)
                    self.homes[step] = _stored(step.reading(self.homes), space)

    def at(self, step: Step, space: Space) -> Step:
        """The step's value at its home, or else with a row for each cell of `space`."""
        if step in self.homes:
            return self.homes[step]
        if space not in self.made[step]:
            for old in chain(step):  # from its first term on, not by recursion
                if space not in self.made[old]:
                    self.made[old][space] = self._new(old, space)
        return self.made[step][space]

    def _new(self, step: Step, space: Space) -> Step:
        if isinstance(step, Biases | Fold):
            new = {source: self.at(source, space) for source in step.inputs}
            return _stored(step.reading(new), space)
        if not isinstance(step, Sum):
            raise TypeError(f"{type(step).__name__} cannot be stored as cells")
        updates = tuple(
            u._replace(
                factors=tuple(self._factor(f, step, u, space) for f in u.factors)
            )
            for u in step.updates
        )
        name = step.name
        if name and space.name and step.stage == "reduce":
            # A stack is shared by all its users only where it has every cell.
            name = name._replace(variable=f"{name.variable}_at_{space.name}")
        into = step.into and self.at(step.into, space)
        return _stored(replace(step, updates=updates, into=into, name=name), space)

    def _permuted(self, value: Step, update: Update, order: Variables) -> Step:
        if (value, order) not in self.permuted:
            target = Index(tuple(update.target.entities[axis] for axis in order))
            self.permuted[value, order] = Sum(
                value.type._replace(sets=tuple(value.type.sets[i] for i in order)),
                (update._replace(target=target),),
                name=Name(f"{value.name}_as_{letters(target.entities)}"),
                stage=value.stage,
            )
        return self.permuted[value, order]

    def _factor(
        self, factor: Factor, step: Step, update: Update, space: Space
    ) -> Factor:
        value, at = factor
        if value in self.homes:
            return Factor(self.homes[value], at)
        if contraction(step):  # it reads a pair of factors, which has every cell
            space = Space(value.type.sets)
        elif (product := contraction(value)) and len(at.entities) == len(space.sets):
            if at.entities != update.target.entities and space.name:
                # The transposes of listed cells need not be listed.
                order = tuple(map(at.entities.index, update.target.entities))
                value, at = self._permuted(value, product, order), update.target
                return Factor(self.at(value, space), Index(at.entities))
            space = space if space.name else Space(value.type.sets)
        elif update.divisor > 1 and space.name:  # a mean of mirror images
            if not (isinstance(space, Derived) and space.how == "with_mirror_images"):
                name = f"{space.name}_mirrored"
                space = Derived(space.sets, name, how="with_mirror_images", of=space)
        elif len(at.entities) < len(space.sets):
            space = _smaller(space, update.target.entities, at.entities, value).rows
        return Factor(self.at(value, space), at)


def _smaller(space: Space, large: Variables, small: Variables, of: Step) -> Space:
    """The space of the value `of`, which is a sum or a diagonal of `space`."""
    sets, name = of.type.sets, str(of.name)
    if large == small:
        return space
    if not sets or not space.name:
        return Space(sets)
    (move,) = moves(large, small)
    if move.kind == "diagonal":
        return Derived(sets, name, how="on_diagonal", of=space, axes=move.axes)
    kept = tuple(map(large.index, small))
    return Derived(sets, name, how="projected", of=space, axes=kept)


def written_once(schedule: Program) -> Program:
    """Each output's small terms as one sum, with its multiplies added in place.

    Otherwise each term would be a full-size tensor.
    """
    totals = {y.inputs[0] for y in schedule.results if len(y.type.sets) > 1}

    def rule(step: Sum, original: Sum) -> Step:
        if original not in totals:
            return step
        if any(schedule.users[term][1:] for term in chain(original)):
            return step  # a term that is read elsewhere would be computed twice
        small, others = [], []
        multiplies: dict[Step, list[Update]] = defaultdict(list)
        for term in chain(step):
            for update in term.updates if isinstance(term, Sum) else [term.copy]:
                x = update.factors[0].value
                if update.matrix:
                    multiplies[x].append(update)
                elif len(x.type.sets) < len(step.type.sets):
                    small.append(update)
                else:
                    others.append(update)
        if not small:
            return step

        def added(updates: list[Update], into: Step | None = None) -> Sum:
            updates.sort(key=lambda update: map_of(step, update).order)
            return replace(step, updates=tuple(updates), into=into, in_place=False)

        y = added(others, added(small)) if others else added(small)
        for updates in multiplies.values():
            y = replace(added(updates, y), in_place=True)
        return y

    return schedule.with_sums(rule)


def pooled_once(schedule: Program) -> Program:
    """Small sums that are put side by side, as one sum of their sources side by side.

    On a GPU, and in ONNX, a small sum costs as much as its calls do.
    """
    highest = max(len(x.type.sets) for x in schedule.inputs)

    def rule(step: Sum, original: Sum) -> Step:
        if step.type.sets or step.type.is_matrix or not step.is_concatenation:
            return step
        parts = [update.factors[0].value for update in step.updates]
        pools = [update for update in map(only_update, parts) if update]
        sources = [x for update in pools for x in update.factors]
        kinds = {(space_of(x.value), u.scales) for u in pools for x in u.factors}
        if not len(parts) == len(pools) == len(sources) or len(kinds) > 1:
            return step
        ((space, scales),) = kinds
        is_shared = any(schedule.users[part][1:] for part in original.inputs)
        if is_shared or space.name or not 1 == len(space.sets) < highest:
            return step
        stack = side_by_side([x.value.whole for x in sources], space.sets)
        serves = tuple(term for part in parts for term in part.serves)
        pool = Update(Index(), (stack.whole,), scales)
        return replace(step, updates=(pool,), serves=serves)

    return schedule.with_sums(rule)


def read_once(schedule: Program) -> dict[Step, list[Sum]]:
    """For each sum or diagonal of an input: all that can share its pass over the input.

    Otherwise each would have a full-size gradient.
    """
    groups: dict[Step, list[Sum]] = defaultdict(list)
    for step in schedule.of_kind(Sum):
        x = step.inputs[0]
        if contraction(step):
            continue
        if x.stage == "enter" and len(x.type.sets) > max(1, len(step.type.sets)):
            groups[x].append(step)
    return {step: group for group in groups.values() if group[1:] for step in group}


def maps_in(program: Program) -> list[Map]:
    """Every map that the program's cells move along."""
    found = []
    for step in program.of_kind(Sum):
        for update in () if contraction(step) else step.updates:
            for factor in update.tensors:
                if factor.value.type.sets or step.type.sets:
                    found.append(map_of(step, update._replace(factors=(factor,))))
    return [each for each in dict.fromkeys(found) if not each.is_identity]
