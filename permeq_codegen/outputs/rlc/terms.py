"""The annotation and code of each noise term."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...core.noise import Diagonal, NoiseTerm


@dataclass(frozen=True)
class TermText:
    function: str
    symbol: str
    meaning: str
    subset: str
    broadcast: str
    diagonals: list[str]
    body: list[str]


def variables(axes: Iterable[int]) -> list[str]:
    return [f"i{axis + 1}" for axis in axes]


def term_text(term: NoiseTerm) -> TermText:
    names = variables(term.axes)
    return TermText(
        function="_".join(["noise_of", *(names or ["draw"])]),
        symbol=_symbol(term.axes),
        meaning=_meaning(names),
        subset="{" + ", ".join(str(axis + 1) for axis in term.axes) + "}",
        broadcast=", ".join(variables(term.broadcast)) or "none",
        diagonals=[
            f"{_symbol(diagonal.representatives)} where {_equations(diagonal)}"
            for diagonal in term.diagonals
        ]
        or ["none"],
        body=_body(term),
    )


def condition(diagonal: Diagonal) -> str:
    """Code for the cells of `diagonal`, from the index variables."""
    tests = [
        f"{first} == {other}"
        for first, *others in map(variables, diagonal.ties)
        for other in others
    ]
    return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)


def _symbol(axes: tuple[int, ...]) -> str:
    return "u{" + ",".join(variables(axes)) + "}" if axes else "u"


def _meaning(names: list[str]) -> str:
    if not names:
        return "the noise that the whole draw shares"
    if len(names) == 1:
        return f"the noise of entity {names[0]}"
    return f"the noise of {', '.join(names[:-1])} and {names[-1]}, in any order"


def _equations(diagonal: Diagonal) -> str:
    return " and ".join(" = ".join(variables(group)) for group in diagonal.ties)


def _body(term: NoiseTerm) -> list[str]:
    if not term.axes:
        return [f"return noise.shared[:, {', '.join(['None'] * term.order)}]"]
    if not term.broadcast:
        return ["return noise.cells"]
    targets = [
        name if axis in term.axes else "_"
        for axis, name in enumerate(variables(range(term.order)))
    ]
    return [
        f"{', '.join(targets)} = _indices(noise.cells)",
        f"return noise.cells[:, {', '.join(variables(term.source))}]",
    ]
