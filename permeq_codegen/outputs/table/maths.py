"""An op's update as a sympy expression, and as LaTeX."""

from collections.abc import Sequence
from functools import cache
from string import ascii_uppercase

import sympy
from sympy.printing.latex import LatexPrinter

from ...core import Op, Term

Groups = tuple[tuple[int, ...], ...]

_Distinct = sympy.Function("Distinct")


class _Times(sympy.Function):  # type: ignore[misc]
    """A product whose factors keep their order."""


def update_latex(term: Term, unequal: Groups = ()) -> str:
    r"""For example "Y_{i_1 i_2} \leftarrow \sum_{i_3} X_{i_3 i_2}"."""
    op, source = term.op, term.pair.source
    distinct = list(dict.fromkeys(source.factors))
    names = [ascii_uppercase[distinct.index(x)] for x in source.factors] or ["X"]
    entries = tuple(zip(names, source.split(op.input_variables), strict=True))
    written = _side((("Y", op.output_variables),))
    return rf"{written} \leftarrow {_side(entries, op.summation, unequal)}"


def variable_latex(number: int) -> str:
    return f"i_{number}" if number < 10 else f"i_{{{number}}}"


def variables_latex(numbers: Sequence[int]) -> str:
    return ", ".join(map(variable_latex, numbers))


def pattern_latex(op: Op) -> str:
    r"""For example "(i_1, i_2 \mid i_3, i_2)"."""
    sides = map(variables_latex, (op.output_variables, op.input_variables))
    return "(" + r" \mid ".join(side or r"\," for side in sides) + ")"


@cache
def _side(
    entries: tuple[tuple[str, tuple[int, ...]], ...],
    summed: tuple[int, ...] = (),
    unequal: Groups = (),
) -> str:
    """The product of tensors' entries, summed, where each group's variables differ."""
    factors = [
        sympy.IndexedBase(x)[tuple(map(_variable, axes))] if axes else sympy.Symbol(x)
        for x, axes in entries
    ]
    value = _Times(*factors, *(_Distinct(*map(_variable, g)) for g in unequal))
    if summed:
        n = sympy.Symbol("n", integer=True)
        value = sympy.Sum(value, *((_variable(number), 1, n) for number in summed))
    return str(_CompactPrinter().doprint(value))


def _variable(number: int) -> sympy.Symbol:
    return sympy.Symbol(variable_latex(number), integer=True)


class _CompactPrinter(LatexPrinter):  # type: ignore[misc]
    """Leaves out the limits, which are always 1 and n, so that a sum fits a line."""

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return str(symbol.name)

    def _print_Indexed(self, entry: sympy.Indexed) -> str:
        return f"{entry.base}_{{{' '.join(map(self._print, entry.indices))}}}"

    def _print_Sum(self, total: sympy.Sum) -> str:
        variables = ", ".join(map(self._print, total.variables))
        return rf"\sum_{{{variables}}} {self._print(total.function)}"

    def _print__Times(self, product: _Times) -> str:
        return r" \cdot ".join(map(self._print, product.args))

    def _print_Function(self, distinct: sympy.Function) -> str:
        names = list(map(self._print, distinct.args))
        if len(names) == 2:
            return rf"{{[{names[0]} \neq {names[1]}]}}"
        numbers = [int(name.strip("i_{}")) for name in names]
        is_run = len(names) > 3 and numbers[-1] - numbers[0] == len(names) - 1
        shown = [names[0], r"\ldots", names[-1]] if is_run else names
        return rf"[{', '.join(shown)}\ \mathrm{{distinct}}]"
