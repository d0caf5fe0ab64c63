"""With complete linear layers before and after, the prime ops make all the others."""

from itertools import permutations

import numpy
import oracle
import pytest
import sympy
from sympy.utilities.iterables import multiset_partitions

from permeq_codegen.spec.selection import select

PAIRWISE = ["einsum_path", (0, 1), (0, 1)]


def primes(order):
    """Those of two distinct factors, as the letters of each factor and the output."""
    axes = f"[{','.join('n' * order)}]"
    terms = select(signature=f"p{axes} * q{axes} -> {axes}", prime=True).terms
    return [[letters for _, letters in oracle.parts(term.name)] for term in terms]


def compositions(ops, order, n):
    """Random sums of maps linear(op(linear(p), linear(q))), with one in each row."""
    # An equivariant map has one value for each way in which its indices can be equal.
    ways = [p for m in range(1, n + 1) for p in multiset_partitions(3 * order, m)]
    indices = numpy.zeros((len(ways), 3 * order), int)
    for row, blocks in zip(indices, ways, strict=True):
        for value, block in enumerate(blocks):
            row[block] = value
    cells = numpy.ravel_multi_index(indices.T, [n] * (3 * order))
    names = sorted(oracle.all_names(order, order))
    linear = numpy.stack(
        [oracle.matrix(name, n, "orbit").numpy() for name in names], -1
    )
    random, rows = numpy.random.default_rng(0), []
    for op in ops * (len(ways) + 20):
        layers = linear @ random.normal(size=(len(names), 3))
        layers = layers.reshape(*[n] * order, -1, 3)
        # The transpose of a linear layer is one too, so the output is as the factors.
        equation = "{}X,{}Y,{}Z->XYZ".format(*op)
        form = numpy.einsum(equation, *numpy.moveaxis(layers, -1, 0), optimize=PAIRWISE)
        rows.append(form.reshape(-1)[cells])
    return numpy.array(rows).reshape(-1, len(ops), len(ways)).sum(1)


def test_at_order_2_both_are_needed_for_rank_203():
    ops = primes(2)
    assert len(ops) == 2 and numpy.linalg.matrix_rank(compositions(ops, 2, 6)) == 203
    for op in ops:
        assert numpy.linalg.matrix_rank(compositions([op], 2, 6)) < 203


def test_at_order_3_they_have_full_rank_on_three_entities():
    """The 21,147 ops span 3,281 dimensions there."""
    maps = compositions(primes(3), 3, 3)
    # A column that depended on the earlier ones would leave a pivot near 1e-16.
    pivots = abs(numpy.linalg.qr(maps, "r").diagonal())
    assert (pivots > 1e-9 * pivots.max()).sum() == 3281


@pytest.mark.parametrize("order", [2, 3])
def test_they_have_full_rank_at_every_size(order):
    """A linear op after or before an op gives one op, and distinct ops are independent.

    Three kinds of linear op are enough: a permutation, "sum the first axis and repeat
    along it", and "keep the diagonal of the first two axes".
    """

    def steps(letters):
        for start in range(0, 3 * order, order):
            before, axes, after = (
                letters[:start],
                letters[start : start + order],
                letters[start + order :],
            )
            yield from (before + "".join(p) + after for p in permutations(axes))
            yield f"{before}_{axes[1:]}{after}"
            yield letters.replace(axes[0], axes[1])

    found = [oracle.canonical("".join(op), "")[:-2] for op in primes(order)]
    seen = set(found)
    for letters in found:
        new = {oracle.canonical(step, "")[:-2] for step in steps(letters)} - seen
        seen |= new
        found += new
    assert len(seen) == sympy.bell(3 * order)
