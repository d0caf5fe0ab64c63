"""From a schedule's steps to its flows."""

from collections.abc import Iterator
from dataclasses import dataclass

from .flows import Array, Cell, Flow, Matrix, Role, Variables
from .program import Program
from .steps import (
    Add,
    Concat,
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
)


@dataclass(frozen=True)
class Flattened:
    """The flows, and the arrays that the caller gives them or takes from them."""

    flows: tuple[Flow, ...]
    inputs: tuple[Array, ...]
    weights: tuple[Step, ...]
    biases: tuple[Array, ...]
    growth: tuple[Array, ...]  # one at most
    outputs: tuple[Array, ...]


def flatten(schedule: Program) -> Flattened:
    return _Flattening(schedule).done()


class _Flattening:
    """Statements of one name add to one array. A mask is left to the addressing."""

    def __init__(self, schedule: Program) -> None:
        self.schedule = schedule
        self.flows: list[Flow] = []
        self.arrays: dict[str, Array] = {}

    def done(self) -> Flattened:
        schedule = self.schedule
        entered = [step for step in schedule.statements if step.stage == "enter"]
        inputs = [self._declare(step.name, step, Role.GIVEN) for step in entered]
        ends = [step.inputs[0] for step in schedule.results]
        outputs = [self._declare(step.name, step, Role.GIVEN) for step in ends]
        rows = [step for step in schedule.inputs if step.type.count is not None]
        biases = [
            self._declare(step.name, step, Role.BIAS, f"bias{y.name[1:]}")
            for step, y in zip(
                (step for step in rows if step.variable == "bias"), outputs, strict=True
            )
        ]
        growth = [self._declare(s.name, s, Role.GROWTH) for s in rows if s.type.batched]
        for step in schedule.statements:
            if not isinstance(step, Mask) and not _is_stack(step):
                self.flows += list(self._flows(step, self._array(step).whole))
        weights = tuple(step for step in rows if step.type.rows)
        sides = map(tuple, (biases, growth, outputs))
        return Flattened(tuple(self.flows), tuple(inputs), weights, *sides)

    def _declare(self, key: str, step: Step, role: Role, name: str = "") -> Array:
        own = step.type
        array = Array(name or key, own.sets, own.channels[0], role, own.count or 0)
        return self.arrays.setdefault(key, array)

    def _array(self, step: Step) -> Array:
        return self._declare(step.name, step, Role.LOCAL)

    def _flows(self, step: Step, target: Cell) -> Iterator[Flow]:
        """What `step` adds to `target`, whose index is also that of the step."""
        index, first = target.index, step.inputs[0]
        match step:
            case Add():  # its first input is the array so far
                yield from self._flows(step.inputs[1], target)
            case Embed():
                tied = Cell(target.array, step.labels)
                yield Flow(tied, (self._array(first).whole,))
            case Reduce():
                whole = self._array(first).whole
                kept = tuple(v for v in whole.index if v not in step.axes)
                yield Flow(Cell(target.array, kept), (whole,), step.sets * step.pooled)
            case Diagonal():
                yield Flow(target, (Cell(self._array(first), step.labels),))
            case Permute():
                yield from self._products(first, target, _unpermuted(index, step))
            case Matmul():
                yield from self._products(step, target, index)
            case Repeat():
                kept = tuple(v for v in index if v not in step.axes)
                yield Flow(target, (Cell(self._array(first), kept),))
            case Rows():
                yield Flow(target, (Cell(self._array(first), (), step.start),))
            case _:
                raise NotImplementedError(f"{type(step).__name__} has no flow")

    def _products(self, step: Step, target: Cell, index: Variables) -> Iterator[Flow]:
        """One flow for each op of a multiply."""
        operand, matrix = step.inputs
        runs = matrix.inputs if isinstance(matrix, Concat) else (matrix,)
        ops = [
            (term, Matrix(run.inputs[0].name, term.pair.parameter(), row, str(term)))
            for run in runs
            if isinstance(run, Rows)
            for row, term in enumerate(run.serves, run.start)
        ]
        grown = isinstance(operand, Multiply)
        cells = self._cells(operand.inputs[0] if grown else operand, index)
        for cell, (term, weights) in zip(cells, ops, strict=True):
            if grown:  # growth has the rows of the weight
                name = f"x_for_{term.function_name}"
                own = Array(name, target.array.sets, cell.array.channels)
                factors = cell, Cell(self.arrays["growth"], (), weights.row)
                cell = own.whole
                self.flows.append(Flow(cell, factors))
            yield Flow(target, (cell,), (), weights)

    def _cells(self, step: Step, index: Variables) -> list[Cell]:
        """The tensors that lie side by side in an operand."""
        if isinstance(step, Permute):
            return self._cells(step.inputs[0], _unpermuted(index, step))
        if isinstance(step, Concat):
            return [cell for part in step.inputs for cell in self._cells(part, index)]
        return [Cell(self._array(step), index)]


def _is_stack(step: Step) -> bool:
    return step.stage == "reduce" and isinstance(step, Concat | Permute)


def _unpermuted(index: Variables, step: Permute) -> Variables:
    return tuple(index[step.order.index(axis)] for axis in range(len(index)))
