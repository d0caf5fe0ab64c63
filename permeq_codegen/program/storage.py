"""The pass behind --storage: each step on axes becomes one along a map of cells.

A sum or diagonal of an input lives on the cells that the input gives it. All else is
computed on the cells that its user needs, and a gather looks the one up for the other.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Literal

from ..core import Labels, Signature, TensorSpec
from ..core.signature import Sets
from .program import Program, ordered
from .spaces import (
    BiasesAlong,
    Derived,
    ForEachSample,
    Gather,
    Listed,
    Map,
    Mean,
    Pool,
    Scatter,
    Space,
)
from .stages import input_name, output_name, whole
from .steps import (
    Add,
    Biases,
    Diagonal,
    Embed,
    Mask,
    Matmul,
    Multiply,
    Permute,
    Reduce,
    Repeat,
    Rows,
    Step,
    Symmetrise,
)

_SAMPLES = Space(())


def tensor_space(
    tensor: TensorSpec, side: Literal["inputs", "outputs"], sparse: bool
) -> Space:
    if not sparse or tensor.order < 2:
        return Space(tensor.sets)
    name = (input_name if side == "inputs" else output_name)(tensor, whole(tensor))
    return Listed(tensor.sets, name, side=side, tensor=tensor)


def stored_as_cells(program: Program, signature: Signature, sparse: bool) -> Program:
    cells = _Cells()
    for x, tensor in zip(program.inputs, signature.inputs, strict=True):
        cells.homes[x] = tensor_space(tensor, "inputs", sparse)
    for step in program.steps:
        cells.find_home(step)
    results = [
        cells.at(y, tensor_space(tensor, "outputs", sparse))
        for y, tensor in zip(program.results, signature.outputs, strict=True)
    ]
    statements = (
        new for old in program.statements for new in cells.made[old].values() or [old]
    )
    return ordered(program.inputs, statements, results)


class _Cells:
    def __init__(self) -> None:
        self.homes: dict[Step, Space] = {}
        self.made: dict[Step, dict[Space, Step]] = defaultdict(dict)

    def find_home(self, step: Step) -> None:
        """The inputs, and their sums and diagonals, have cells of their own."""
        large = self.homes.get(step.inputs[0]) if step.inputs else None
        if large and isinstance(step, Diagonal | Reduce):
            self.homes[step] = _smaller(large, step, step)
        elif large and isinstance(step, Mask | Multiply):
            self.homes[step] = large

    def at(self, step: Step, space: Space) -> Step:
        """The step's value, with a row for each cell of `space`."""
        if step in self.homes:
            return self._looked_up(step, space, _axes(space))
        return self._made(step, space.rows)

    def _made(self, step: Step, space: Space) -> Step:
        sums = [step]  # a long sum is made from its first term on, not by recursion
        while isinstance(sums[-1], Add) and space not in self.made[sums[-1]]:
            sums.append(sums[-1].inputs[0])
        for old in reversed(sums):
            if space not in self.made[old]:
                self.made[old][space] = self._named(self._new(old, space), old, space)
        return self.made[step][space]

    def _named(self, new: Step, old: Step, space: Space) -> Step:
        if new is old or not old.name:
            return new
        # A stack is shared by all its users only where it has every cell.
        own = space.name and old.stage == "reduce" and old not in self.homes
        name = f"{old.name}_at_{space.name}" if own else old.name
        return replace(new, name=name, stage=old.stage, serves=old.serves)

    def _new(self, step: Step, space: Space) -> Step:
        if not step.inputs or isinstance(step, Rows):
            return step
        x = step.inputs[0]
        match step:
            case Biases():
                spread = Map(space, _SAMPLES, ())
                return BiasesAlong(
                    step.inputs, spread, step.target, step.patterns, step.distinct
                )
            case Diagonal():
                diagonal = Map(space.rows, self.homes[x], step.labels)
                return Gather((self._at_home(x),), diagonal)
            case Reduce():
                pooling = Map(self.homes[x], space.rows, _others(self.homes[x], step))
                return Pool((self._at_home(x),), pooling)
            case Repeat():
                small = _smaller(space, step, x).rows
                repeat = Map(space.rows, small, _others(space, step))
                return Gather((self._batched(x, small),), repeat)
            case Embed():
                small = _smaller(space, step, x).rows
                return Scatter((self.at(x, small),), Map(small, space, step.labels))
            case Permute():
                axes = tuple(map(step.order.index, _axes(space)))
                return self._looked_up(x, space, axes)
            case Matmul() if x in self.homes:
                return self._looked_up(step, space, _axes(space))
            case Matmul():
                return replace(step, inputs=(self.at(x, space), step.inputs[1]))
            case Mask():
                return replace(step, inputs=(self._batched(x, space),))
            case Symmetrise():
                return self._symmetrised(x, space)
        return replace(step, inputs=tuple(self.at(s, space) for s in step.inputs))

    def _at_home(self, step: Step) -> Step:
        return self._made(step, self.homes[step])

    def _looked_up(self, step: Step, space: Space, axes: Labels) -> Step:
        """A value with cells of its own, or a product of one, at other cells."""
        if isinstance(step, Matmul):
            home = self.homes[step.inputs[0]]
            value: Step = Matmul((self._at_home(step.inputs[0]), step.inputs[1]))
        else:
            home, value = self.homes[step], self._at_home(step)
        if (home.rows, axes) == (space.rows, _axes(space)):
            return value
        return Gather((value,), Map(space.rows, home.rows, axes))

    def _batched(self, step: Step, space: Space) -> Step:
        value = self.at(step, space)
        return value if value.type.batched or space.sets else ForEachSample((value,))

    def _symmetrised(self, step: Step, space: Space) -> Step:
        """Each axis in turn is averaged with the earlier ones of its index set."""
        closed = space
        if space.name:
            name = f"{space.name}_mirrored"
            closed = Derived(space.sets, name, how="with_mirror_images", of=space)
        y = self.at(step, closed)
        for axis, name in enumerate(space.sets):
            swaps = [
                tuple({other: axis, axis: other}.get(i, i) for i in _axes(space))
                for other in range(axis)
                if space.sets[other] == name
            ]
            if swaps:
                images = (Gather((y,), Map(closed, closed, swap)) for swap in swaps)
                y = Mean((y, *images), name=step.name, stage="finish")
        return y if closed == space else Gather((y,), Map(space, closed, _axes(space)))


def _smaller(large: Space, step: Diagonal | Embed | Reduce | Repeat, of: Step) -> Space:
    """The space of `of`, which is the smaller of the tensors that `step` links."""
    sets: Sets = of.type.sets
    if not sets or not large.name:
        return Space(sets)
    if isinstance(step, Diagonal | Embed):
        return Derived(sets, of.name, how="on_diagonal", of=large, axes=step.axes)
    return Derived(sets, of.name, how="projected", of=large, axes=_others(large, step))


def _axes(space: Space) -> Labels:
    return tuple(range(len(space.sets)))


def _others(space: Space, step: Reduce | Repeat) -> Labels:
    return tuple(axis for axis in _axes(space) if axis not in step.axes)
