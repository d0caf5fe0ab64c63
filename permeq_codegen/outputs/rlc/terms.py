"""The noise terms of an exchangeable array (de Finetti, Aldous and Hoover).

Cell (i1, ..., ik) depends on one noise for each subset of its entities.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from ...core import bias_patterns, blocks
from ...core.describe import listed

Diagonal = list[list[str]]
"""The cells whose indices are equal within each of these groups."""


@dataclass(frozen=True)
class NoiseTerm:
    """The noise of the `entities` among a cell's `index`, as the file writes it."""

    index: Sequence[str]
    entities: Sequence[str]

    @property
    def symbol(self) -> str:
        return _symbol(self.entities)

    @property
    def function(self) -> str:
        return "_".join(["noise_of", *(self.entities or ["draw"])])

    @property
    def meaning(self) -> str:
        if self.entities[1:]:
            return f"the noise of {listed(self.entities)}, in any order"
        if self.entities:
            return f"the noise of entity {self.entities[0]}"
        return "the noise that the whole draw shares"

    @property
    def broadcast(self) -> list[str]:
        return [name for name in self.index if name not in self.entities]

    @property
    def diagonals(self) -> list[str]:
        """Where entities coincide, the term is that of a smaller set."""
        return [
            f"{_symbol([group[0] for group in groups])} where "
            + " and ".join(" = ".join(group) for group in groups if group[1:])
            for groups in diagonals(self.entities)
        ]

    @property
    def body(self) -> list[str]:
        if not self.entities:
            return [f"return noise.shared[:, {', '.join(['None'] * len(self.index))}]"]
        if not self.broadcast:
            return ["return noise.cells"]
        targets = (name if name in self.entities else "_" for name in self.index)
        # Repeating the last entity gives a whole index that names the same set.
        cell = [*self.entities, *[self.entities[-1]] * len(self.broadcast)]
        return [
            f"{', '.join(targets)} = _indices(noise.cells)",
            f"return noise.cells[:, {', '.join(cell)}]",
        ]


def noise_terms(index: Sequence[str]) -> list[NoiseTerm]:
    """One for each subset, by size and then in lexicographic order."""
    sizes = range(len(index) + 1)
    return [NoiseTerm(index, s) for size in sizes for s in combinations(index, size)]


def diagonals(index: Sequence[str]) -> list[Diagonal]:
    """Every way for some of these indices to coincide, in the biases' order."""
    partitions = map(blocks, bias_patterns(len(index))[1:])
    return [[[index[i - 1] for i in block] for block in p] for p in partitions]


def condition(diagonal: Diagonal) -> str:
    """Code for the cells of `diagonal`, from the index variables."""
    tests = [f"{first} == {other}" for first, *others in diagonal for other in others]
    return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)


def _symbol(entities: Sequence[str]) -> str:
    return "u{" + ",".join(entities) + "}" if entities else "u"
