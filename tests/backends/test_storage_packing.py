"""A Packing: its conversions, what it refuses, and the text of its file."""

import pytest
import torch
from layers import assert_same, make_for
from ragged import Batch, file_of, plain

from permeq_codegen import PermeqError, generate

RATINGS = "ratings[user,item], users[user] -> ratings[user,item], alike[user,user]"
SIZES = {"user": [2, 1], "item": [3, 2]}


def packing_class(signature, storage):
    return file_of(make_for(signature, storage=storage)).Packing


@pytest.fixture(scope="module")
def packed(unformatted):
    return make_for(plain(2, 2), storage="packed")


@pytest.fixture(scope="module")
def sparse(unformatted):
    return make_for(plain(2, 2), storage="sparse")


def test_conversions_follow_a_mask_with_holes(packed):
    mask = torch.tensor([[0, 1, 1, 1], [0, 0, 0, 0], [1, 0, 0, 1]]).bool()
    packing, x = file_of(packed).Packing(mask.sum(1)), torch.randn(3, 4, 4, 2)
    real = mask[:, :, None] & mask[:, None]
    rows = packing.padded_to_packed(x, 2, mask)
    assert_same(rows, x[real])
    assert_same(packing.packed_to_padded(rows, 2, mask), x * real[..., None])
    assert_same(packing.padded_to_packed(x[:, 0], 1, mask), x[:, 0][mask])
    assert_same(packing.packed_to_padded(x[:, 0, 0], 0), x[:, 0, 0])


def test_conversions_over_two_index_sets(unformatted):
    layer = make_for(RATINGS, storage="packed")
    batch, axes = Batch(layer, SIZES), ["user", "item"]
    packing, x, cells = batch.packing, batch.x["ratings"], batch.all_cells(axes)
    assert_same(packing.all_cells(axes), cells)
    assert_same(packing.packed_to_padded(x, axes)[1, :1, :2], x[None, 6:])
    some = packing.packed_to_sparse(x, axes, cells[:, [7, 2]])
    assert_same(some, x[[7, 2]])
    kept = torch.tensor([0, 0, 1, 0, 0, 0, 0, 1])[:, None]
    assert_same(packing.sparse_to_packed(some, axes, cells[:, [7, 2]]), x * kept)


@pytest.mark.parametrize(
    "convert, cause",
    [
        (lambda p: p.padded_to_packed(torch.ones(2, 2, 2, 1), 2), "or wider"),
        (lambda p: p.packed_to_padded(torch.ones(12, 1), 2), "the 13 rows"),
        (lambda p: p.packed_to_padded(torch.ones(5, 1), 1, torch.ones(2, 3)), "sum to"),
        (lambda p: p.all_cells(["user"]), "index set of each axis"),
        (lambda p: p.sparse_to_packed(torch.ones(2, 1), 2, [[0, 0]] * 2), "Coalesce"),
    ],
)
def test_bad_conversions(packed, convert, cause):
    with pytest.raises(ValueError, match=cause):
        convert(file_of(packed).Packing([3, 2]))


@pytest.mark.parametrize(
    "sizes, cause",
    [
        ([3, -1], "cannot be negative, got -1"),
        ([2.0, 3.0], "must be integers, got torch.float32"),
        (torch.ones(2, 3).bool(), "must be integers, got torch.bool"),
        (3, r"must be \[samples\]"),
        (None, "must be a tensor of integers"),
        ({"m": [1]}, r"takes the keys \['n'\]"),
        ([50_000], "use --storage sparse|or --storage sparse"),
        ([2**40], "more than 2147483647 entities"),
    ],
)
def test_bad_sizes(packed, sizes, cause):
    with pytest.raises(ValueError, match=cause):
        file_of(packed).Packing(sizes)


@pytest.mark.parametrize(
    "cells, cause",
    [
        ([[0, 1], [1, 2], [3, 4]], "seems to be transposed"),
        ([[0.0], [1.0]], "must be integers"),
        ([0, 1], r"must be \[2, count\]"),
        ([[0, 1, 0], [1, 1, 1]], r"\(0, 1\) repeated. Coalesce first"),
        ([[0, 4], [1, 5]], r"\(4, 5\), which is out of range"),
        ([[0, -1], [1, 4]], r"\(-1, 4\), which is out of range"),
        ([[0, 2], [1, 3]], r"\(2, 3\), which spans two samples"),
    ],
)
def test_bad_cells(sparse, cells, cause):
    packing = file_of(sparse).Packing
    with pytest.raises(ValueError, match=f"^cells .*{cause}"):
        packing([3, 2], torch.tensor(cells))
    with pytest.raises(ValueError, match=f"^out_cells .*{cause}"):
        packing([3, 2], torch.tensor([[0], [1]]), torch.tensor(cells))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (([2, 1],), "sizes must be a dict"),
        (({"user": [2]},), "lacks the index set 'item'"),
        (({"user": [2], "item": [1, 1]},), "disagree on the number of samples"),
        ((SIZES,), r"cells\['ratings'\] is missing"),
        ((SIZES, [[0], [0]]), "cells must be a dict"),
        ((SIZES, {"users": [[0]]}), r"takes the keys \['ratings'\]"),
        ((SIZES, {"ratings": [[0], [0]]}), r"out_cells\['alike'\] is missing"),
    ],
)
def test_bad_arguments_for_named_tensors(unformatted, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        packing_class(RATINGS, "sparse")(*arguments)


@pytest.mark.parametrize("method", ["forward", "reference_forward"])
def test_what_does_not_fit_a_layer(packed, sparse, method):
    sizes, cells = file_of(packed).Packing([3, 2]), Batch(sparse, {"n": [3]}, 1).packing
    ratings = packing_class(RATINGS, "packed")(SIZES)
    lift = packing_class(plain(1, 2), "sparse")([3, 2], None, [[0], [1]])
    for layer, shape, packing, cause in [
        (packed, [12, 2], sizes, r"13 rows that the Packing's sizes give, got \[12, 2"),
        (sparse, [8, 2], cells, "9 rows that the Packing's cells give"),
        (packed, [2, 3, 3, 2], sizes, r"must be \[cells, channels\]"),
        (packed, [13, 4], sizes, "must have 2 channels"),
        (packed, [13, 2], torch.tensor([3, 2]), "Expected a Packing, got Tensor"),
        (packed, [13, 2], ratings, r"does not fit.*\['user', 'item'\].*layer \['n'\]"),
        (sparse, [13, 2], sizes, r"does not fit.*no cells for the input \[n,n\]"),
        (sparse, [1, 2], lift, "does not fit.*no cells for the input"),
    ]:
        with pytest.raises(ValueError, match=cause):
            getattr(layer, method)(torch.ones(shape).double(), packing)


def test_a_packing_keeps_its_own_copy_and_takes_no_samples(sparse):
    sizes, cells = torch.tensor([3]), torch.tensor([[0, 2], [1, 0]], dtype=torch.int32)
    packing, x = file_of(sparse).Packing(sizes, cells), torch.randn(2, 2).double()
    before = sparse(x, packing)
    sizes.zero_(), cells.zero_()
    assert_same(sparse.reference_forward(x, packing), before)
    assert sparse(x[:0], file_of(sparse).Packing([], [[], []])).shape == (0, 3)


def test_combinations_without_a_meaning(unformatted):
    with pytest.raises(PermeqError, match="channels cannot come first"):
        generate(2, 2, storage="packed", layout="channels-first")
    with pytest.raises(ValueError, match="needs aggregation='sum'"):
        make_for(plain(2, 1), storage="sparse", basis="orbit")
