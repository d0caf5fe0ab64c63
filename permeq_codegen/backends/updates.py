"""How a sum of updates is spelled, in any notation that has the moves of moves.py."""

from collections.abc import Sequence

from ..core import letters
from ..core.signature import Sets
from ..program.moves import Move, moves
from ..program.products import contraction
from ..program.steps import Factor, Index, Step, Sum, Type, Update


class Infix(str):
    """An expression that needs brackets before anything is applied to it."""


def tight(code: str) -> str:
    return f"({code})" if isinstance(code, Infix) else code


def equation(update: Update) -> str:
    """Such as "ab,bc->ac"."""
    order = list(update.variable_sets)
    sides = [*(factor.at for factor in update.factors), update.target]
    *reads, writes = (letters(map(order.index, at.entities)) for at in sides)
    return f"{','.join(reads)}->{writes}"


def spelled_map(source: str, sets: Sets, target: str, axes: Sequence[int]) -> str:
    """Such as "[ab] -> [a]", "[a:user] -> []" or "y[ab] -> x[ba]".

    A side is named only if it is sparse. `axes` are those of the source that are read.
    """
    cell = letters(range(len(sets)))
    if not source and any(name != "n" for name in sets):
        cell = ", ".join(map("{}:{}".format, cell, sets))
    return f"{source}[{cell}] -> {target}[{letters(axes)}]"


class UpdatePrinter:
    """A notation has a method for each move, and `emit_<kind>` for steps but sums.

    The method of a move is given the code so far, the move, and the index set of each
    of the move's `axes`.
    """

    def expression(self, step: Step) -> str:
        text: str = getattr(self, f"emit_{type(step).__name__.lower()}")(step)
        return text

    def value(self, step: Step) -> str:
        return str(step.name) if step.name else self.expression(step)

    def emit_sum(self, step: Sum) -> str:
        if step.is_concatenation:
            return self.concatenation(step)
        terms = [self.value(step.into)] if step.into else []
        for update in step.updates:
            terms.append(self.update(step, update, is_addend=bool(terms)))
        code = Infix(" + ".join(terms)) if terms[1:] else terms[0]
        divisor = step.updates[0].divisor
        return Infix(f"{tight(code)} / {divisor}") if divisor > 1 else code

    def update(self, step: Step, update: Update, is_addend: bool = False) -> str:
        """An addend may have axes of size 1 in place of repeats."""
        if contraction(step):
            return self.contracted(step, update)
        code = self.moved(*self.product(step, update), step, update, is_addend)
        return self.masked(code, step.type.sets) if update.masked else code

    def product(self, step: Step, update: Update) -> tuple[str, Index]:
        """The factors multiplied, on the axes of the first, which has all variables."""
        first, *others = update.tensors or update.factors
        code = self.factor(first)
        for factor in others:
            spread = Update(first.at, (factor,))
            other = self.update(first.value, spread, is_addend=True)
            code = Infix(f"{tight(code)} * {tight(other)}")
        if update.tensors and (matrix := update.matrix):
            transposed = matrix.at.channels[0] != first.at.channels
            code = self.matmul(step, code, self.factor(matrix), transposed)
        return code, first.at

    def moved(
        self, code: str, at: Index, step: Step, update: Update, is_addend: bool
    ) -> str:
        source, target = update.factors[0].value.type, update.target.entities
        if source.storage != step.type.storage:
            return self.laid_out(code, step.type)
        sets = update.variable_sets | dict(zip(target, step.type.sets, strict=True))
        route = list(moves(at.entities, target))
        pools = any(move.kind == "sum" for move in route)
        if update.scales and not pools:
            code = self.scaled(code, update.scales)
        for move in route:
            name: str = move.kind
            if name == "sum" and update.scales:
                name = "pool"
            elif name == "repeat" and is_addend and move is route[-1]:
                name = "broadcast" if source.batched or source.sets else "broadcast_row"
            code = getattr(self, name)(code, move, move.sets(sets))
        return code

    def factor(self, factor: Factor) -> str:
        return self.part(factor) if factor.at.part else self.value(factor.value)

    def matmul(self, step: Step, code: str, matrix: str, transposed: bool) -> str:
        return Infix(f"{tight(code)} @ {matrix}{'.T' * transposed}")

    def concatenation(self, step: Sum) -> str:
        updates = sorted(step.updates, key=lambda u: u.target.part or ())
        return self.joined([self.update(step, u) for u in updates], step.type.is_matrix)

    def broadcast_row(self, code: str, move: Move, sets: Sequence[str]) -> str:
        """A repeat of what has channels alone, in an addend."""
        return code

    def contracted(self, step: Step, update: Update) -> str:
        raise NotImplementedError

    def part(self, factor: Factor) -> str:
        raise NotImplementedError

    def joined(self, parts: Sequence[str], by_rows: bool) -> str:
        raise NotImplementedError

    def masked(self, code: str, sets: Sets) -> str:
        raise NotImplementedError

    def scaled(self, code: str, sets: Sets) -> str:
        raise NotImplementedError

    def laid_out(self, code: str, kind: Type) -> str:
        raise NotImplementedError
