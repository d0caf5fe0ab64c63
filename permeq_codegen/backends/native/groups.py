"""A symmetric group and its Fourier basis, as the C++ constants that a block reads."""

from itertools import permutations
from math import copysign, sqrt

from ...core.irreps import SignedSquares, irreps
from ...core.partitions import Labels

_Matrix = list[list[float]]


def group_name(degree: int) -> str:
    return f"S{degree}" if degree else "Identity"


def group_struct(degree: int) -> list[str]:
    elements = list(permutations(range(degree)))
    tables = [_representation(swaps, degree) for swaps in irreps(degree)]
    dimensions = [len(table[elements[0]]) for table in tables]
    rows = [
        [table[element][a][b] for element in elements]
        for table, d in zip(tables, dimensions, strict=True)
        for a in range(d)
        for b in range(d)
    ]

    # A tie makes a cell its own image under the first swap, and two ties under all.
    zero_from = [
        1 if swaps[0][a][a] < 0 else 2 if len(swaps[0]) > 1 else degree
        for swaps in irreps(degree)
        for a in range(len(swaps[0]))
        for _ in swaps[0]
    ]

    def number(value: float) -> str:
        if abs(abs(value) - sqrt(0.75)) < 1e-12:
            return "r" if value > 0 else "-r"
        return f"{round(value, 12) + 0:g}"

    def braces(items: object) -> str:
        return str(items).translate(str.maketrans("([])", "{{}}", "'"))

    root = [f"  static constexpr double r = {sqrt(0.75)};  // sqrt(3) / 2"]
    return [
        f"// The permutations of {degree} axes, and their Fourier basis.",
        f"struct {group_name(degree)} {{",
        f"  static constexpr int degree = {degree}, size = {len(elements)};",
        "  static constexpr int permutations[size][kMaxOrder] = {",
        f"      {braces(elements)[1:-1]}}};",
        f"  static constexpr int dimensions[] = {braces(dimensions)};",
        f"  static constexpr int zero_from[size] = {braces(zero_from)};",
        *(root if degree > 2 else []),
        "  static constexpr double irreps[size][size] = {",
        *(f"      {braces([number(value) for value in row])}," for row in rows),
        "  };",
        "};",
    ]


def _representation(swaps: list[SignedSquares], degree: int) -> dict[Labels, _Matrix]:
    """Each permutation's matrix, as a product of those of adjacent swaps."""
    size = range(len(swaps[0]))
    found = {tuple(range(degree)): [[float(a == b) for b in size] for a in size]}
    for element in (known := list(found)):
        for i, squares in enumerate(swaps):
            swap = [[copysign(sqrt(abs(e)), e) for e in row] for row in squares]
            after = (*element[:i], element[i + 1], element[i], *element[i + 2 :])
            if after not in found:
                known.append(after)
                found[after] = [
                    [sum(row[m] * swap[m][b] for m in size) for b in size]
                    for row in found[element]
                ]
    return found
