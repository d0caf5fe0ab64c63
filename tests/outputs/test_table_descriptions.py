"""Descriptions are right: reading one back as English gives its op."""

import re
from itertools import product

import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from permeq_codegen.core import describe, parse_op

ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"]
CLAUSE = re.compile(r", (?=summed|traced|transposed|with|put|repeated|sent|unchanged)")


def groups(clause, k):
    """Each list of indices that a clause names. Naming none means all k."""
    found = [
        [ORDINALS.index(word) for word in re.findall("|".join(ORDINALS), phrase)]
        for phrase in re.findall(r".*?(?:index|indices)", clause)
    ]
    return found or [list(range(k))]


def read_back(description, k1, k2):
    """The name of the op that a reader would take `description` to mean."""
    left = [f"in{i}" for i in range(k1)]
    right = [f"out{i}" for i in range(k2)]
    dropped, order = set(), None

    def join(side, axes):
        for axis in axes:
            side[axis] = side[axes[0]]

    for clause in CLAUSE.split(description):
        if clause.startswith(("the diagonal", "the trace", "traced")):
            for axes in groups(clause, k1):
                join(left, axes)
                dropped |= {left[axes[0]]} if "trace" in clause else set()
        elif clause.startswith(("the sum", "summed")):
            dropped |= {left[axis] for axis in groups(clause, k1)[0]}
        elif clause.startswith("put on the diagonal"):
            for axes in groups(clause, k2):
                join(right, axes)
        elif clause.startswith(("repeated along", "sent to every entry")):
            for part in clause.split(" and along "):
                (axes,) = groups(part, k2)
                if "diagonal" in part:
                    join(right, axes)
                dropped |= {right[axis] for axis in axes}
        elif clause == "transposed":
            order = {0: 1, 1: 0}
        elif clause.endswith("swapped"):
            ((first, second),) = groups(clause, k1)
            order = {first: second, second: first}
        elif "in the order" in clause:
            order = dict(enumerate(int(i) - 1 for i in re.findall(r"\d+", clause)))
        else:
            assert clause in ("the input", "unchanged")
    read, written = (
        [v for v in dict.fromkeys(side) if v not in dropped] for side in (left, right)
    )
    assert len(read) == len(written)
    source = {v: read[(order or {}).get(i, i)] for i, v in enumerate(written)}
    return oracle.canonical(left, [source.get(v, v) for v in right])


@pytest.mark.parametrize(
    ("k1", "k2"), [ks for ks in product(range(5), repeat=2) if sum(ks) <= 7]
)
def test_every_description_reads_back_as_its_op(k1, k2):
    for name in oracle.all_names(k1, k2):
        assert read_back(describe(parse_op(name)), k1, k2) == name


@given(st.text("abcdefg", max_size=8), st.text("abcdefg", max_size=8))
def test_descriptions_read_back_at_high_orders(left, right):
    description = describe(parse_op(f"{left}->{right}"))
    name = read_back(description, len(left), len(right))
    assert name == oracle.canonical(left, right)


def test_orbit_descriptions_differ_from_each_other_and_from_the_diagram_basis():
    ops = [parse_op(name) for name in oracle.all_names(3, 3)]
    orbit = {describe(op, distinct=True) for op in ops}
    assert len(orbit) == 203
    assert orbit & set(map(describe, ops)) == {"the diagonal, put on the diagonal"}


@pytest.mark.parametrize(
    ("name", "distinct", "description"),
    [
        ("ab->ab", False, "the input, unchanged"),
        ("ab->ab", True, "the input, only where i1 and i2 differ"),
        ("aa->bc", False, "the trace, sent to every entry"),
        ("abc->cba", False, "the input, with its first and third indices swapped"),
        (
            "abb->b",
            False,
            "the diagonal in the second and third indices, summed over the first index",
        ),
        ("abcdefghijk->abcdefghij", False, "the sum over the 11th index"),
    ],
)
def test_wording(name, distinct, description):
    assert describe(parse_op(name), distinct) == description
