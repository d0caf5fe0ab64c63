"""The combinatorics, against sympy, brute force and the paper's figures."""

import doctest
from itertools import permutations, product

import oracle
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from permeq_codegen import PermeqError, core
from permeq_codegen.core import Op, all_ops, parse_op, parse_ops
from permeq_codegen.core.symmetry import symmetric_counts

ORDERS = [(k1, k2) for k1 in range(7) for k2 in range(7 - k1)]
ops = st.builds(Op.of, st.text("uvwxyz", max_size=8), st.text("uvwxyz", max_size=8))


def test_the_examples_in_the_docstring():
    results = doctest.testmod(core)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("k1, k2", ORDERS)
def test_ops_are_all_the_partitions_in_order(k1, k2):
    listed = all_ops(k1, k2)
    assert sorted(op.name for op in listed) == sorted(oracle.all_names(k1, k2))
    assert list(listed) == sorted(listed)
    by_kappa = [sum(op.kappa == k for op in listed) for k in range(min(k1, k2) + 1)]
    assert tuple(by_kappa) == core.op_counts(k1, k2)


def test_theorem_2():
    assert core.op_counts(3, 3) == (25, 100, 72, 6)
    for k1, k2 in product(range(13), repeat=2):
        assert sum(core.op_counts(k1, k2)) == sympy.bell(k1 + k2) == core.bell(k1 + k2)


def test_shared_sums():
    assert [len(core.shared_sums(k)) for k in range(6)] == [1, 2, 5, 15, 52, 203]
    assert len({op.input_pattern for op in all_ops(3, 3)}) == 22


@pytest.mark.parametrize(
    "partition, pattern, update, roles",
    [
        (
            "{1},{2,3,4},{5,6}",
            "(i1, i2, i2 | i2, i3, i3)",
            "y[i1, i2, i2] <- sum over i3 of x[i2, i3, i3]",
            (3, 2, 1),
        ),
        (
            "{1,4},{2,3},{5,6}",
            "(i1, i2, i2 | i1, i3, i3)",
            "y[i1, i2, i2] <- sum over i3 of x[i1, i3, i3]",
            (3, 1, 2),
        ),
        (
            "{1,2},{3,4},{5,6}",
            "(i1, i1, i2 | i2, i3, i3)",
            "y[i1, i1, i2] <- sum over i3 of x[i2, i3, i3]",
            (3, 2, 1),
        ),
    ],
)
def test_the_papers_worked_examples(partition, pattern, update, roles):
    op = parse_op(partition, 3, 3)
    assert (op.pattern_text, op.update_text()) == (pattern, update)
    assert (*op.summation, *op.transfer, *op.broadcast) == roles


@given(ops)
def test_every_spelling_gives_the_op_back(op):
    assert parse_op(op.name) == parse_op(op.partition_text, op.k1, op.k2) == op
    assert parse_op(" ".join(op.name.upper().replace("->", "→"))) == op
    assert Op.joining(op.input_pattern, op.pairing, op.output_pattern) == op


@pytest.mark.parametrize(
    "text",
    [
        "ab->ba,aa->bc",
        " IJ → JI ;\tkk->pq, ",
        "ab->ba aa->bc",
        "{1,4},{2,3}; {1},{2},{3,4}",
        "{ {1, 4}, {2, 3} }, aa->bc",
        "aa->bc, {1,4},{2,3}",
        "# two ops\r\n'ab->ba'  # a transpose\r\n\r\n\"aa->bc\",\r\n",
    ],
)
def test_lists_as_users_type_them(text):
    assert {op.name for op in parse_ops(text, 2, 2)} == {"ab->ba", "aa->bc"}


@pytest.mark.parametrize(
    "text, reason",
    [
        ("ab", "no '->'"),
        ("ab->ab->ab", "2 arrows"),
        ("a1->ab", "contains '1'"),
        ("abc->ab", "maps order 3 to 2"),
        ("{1,4},{2}", "each of 1..4"),
        ("{1,4},{2,3},{1,3},{2,4}", "with ';'"),
        ("{1,4},{2,3", "not a partition"),
    ],
)
def test_a_malformed_op_is_refused_with_the_reason(text, reason):
    with pytest.raises(PermeqError, match=reason):
        parse_ops(text, 2, 2)


@pytest.mark.parametrize("symmetric", ["input", "output", "both"])
@pytest.mark.parametrize("k1, k2", [(0, 3), (4, 0), (2, 2), (3, 3), (4, 2), (2, 4)])
def test_a_class_is_named_by_its_first_member(k1, k2, symmetric):
    firsts = set()
    for op in all_ops(k1, k2):
        inputs = [op.inputs] if symmetric == "output" else permutations(op.inputs)
        outputs = [op.outputs] if symmetric == "input" else permutations(op.outputs)
        first = min(Op.of(*sides) for sides in set(product(inputs, outputs)))
        assert core.representative(op, symmetric) == first
        firsts.add(first)
    assert core.symmetric_ops(k1, k2, symmetric) == tuple(sorted(firsts))
    assert sum(symmetric_counts(k1, k2, symmetric)) == len(firsts)


@pytest.mark.parametrize("op", all_ops(2, 2) + all_ops(3, 2)[::5], ids=str)
def test_orbit_expansion(op):
    terms = core.orbit_expansion(op).items()
    total = sum(mu * oracle.matrix(other.name, 5) for other, mu in terms)
    assert total.equal(oracle.matrix(op.name, 5, "orbit"))
