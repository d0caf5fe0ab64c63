"""A symmetric group and its Fourier basis, as the C++ constants that a block reads."""

import runpy
from itertools import permutations, product
from math import sqrt

from ..render import TEMPLATES
from .code import indented, wrapped


def irreps(degree: int) -> list[list[list[list[float]]]]:
    module = runpy.run_path(str(TEMPLATES / "runtime" / "common" / "irreps.py"))
    return list(module["_irreps"](degree))


def group_name(degree: int) -> str:
    return f"S{degree}" if degree else "Identity"


def group_struct(degree: int) -> list[str]:
    """The tables that fourier.hpp describes."""
    elements = list(permutations(range(degree)))
    first_swap = elements.index((1, 0, *range(2, degree)))
    rows: list[list[str]] = []
    dimensions, zero_from, terms = [], [], []
    for irrep in irreps(degree):
        d, first = len(irrep[0]), len(rows)
        for b, m, a in product(range(d), repeat=3):
            terms.append((first + a * d + m, first + b * d + m, first + a * d + b))
        for a, b in product(range(d), repeat=2):
            rows.append([_number(matrix[a][b]) for matrix in irrep])
            dimensions.append(d)
            # A tie makes a cell its own image under the first swap, and two under all.
            negated = irrep[first_swap][a][a] < 0
            zero_from.append(1 if negated else 2 if d > 1 else degree)

    def table(declaration: str, items: object) -> list[str]:
        braces = str(items).translate(str.maketrans("([]) ", "{{}}~", "'"))
        return wrapped(
            f"static constexpr {declaration} = {braces.replace('},~', '}, ')};"
        )

    root = [f"static constexpr double r = {sqrt(0.75)};  // sqrt(3) / 2"]
    members = [
        f"static constexpr int degree = {degree}, size = {len(elements)};",
        *table("int permutations[size][kMaxOrder]", elements),
        *(root if degree > 2 else []),
        *table("double irreps[size][size]", rows),
        *table("int dimensions[size]", dimensions),
        *table("int zero_from[size]", zero_from),
        *table("Term terms[]", terms),
    ]
    name = group_name(degree)
    heading = f"// The permutations of {degree} axes, and their Fourier basis."
    struct = [f"struct {name}Tables {{", *indented(members), "};"]
    return [heading, *struct, f"using {name} = Fourier<{name}Tables>;"]


def _number(value: float) -> str:
    if abs(abs(value) - sqrt(0.75)) < 1e-12:
        return "r" if value > 0 else "-r"
    return f"{round(value, 12) + 0:g}"
