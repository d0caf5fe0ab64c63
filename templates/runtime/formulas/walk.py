"""Finding the terms of a sparse formula: the cells whose indices agree."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..packing.indices import _assert, _number, _runs
from ..packing.spaces import _Space
from .terms import _is_long, _Terms
from .tries import _trie

# For each term: a variable's entity, or the node of a tensor's trie at some depth.
_Known = dict[str | tuple[int, int], Tensor]


class _Chunk(NamedTuple):
    """Some rows of the result, their terms, and each operand's row in each term."""

    rows: slice
    terms: _Terms
    read: list[Tensor]


class _TooMany(Exception):
    """Its argument is the number of candidates."""


class _Walk:
    """`tensors` are variables and rows: the operands', the result's, and any others.

    The terms grow by one variable of `loops` at a time. Each takes the shortest list
    that a tensor offers, so that a hub does not cost the square of its degree.
    """

    def __init__(
        self,
        tensors: Sequence[tuple[str, _Space]],
        operands: int,
        loops: Mapping[str, str],
    ) -> None:
        self.tensors, self.operands, self.loops = tensors, operands, loops
        self.letters, self.result = tensors[operands]
        self.indices, order = self.result.indices, self.letters + "".join(loops)
        self.tries = {}  # of the listed tensors, each with its variables in that order
        for at, (variables, space) in enumerate(tensors):
            if not space.complete and at != operands:
                letters = [a for a in order if a in variables]
                self.tries[at] = letters, _trie(space, [*map(variables.index, letters)])

    def chunks(self) -> Iterator[_Chunk]:
        most = 2**15 if self.indices.device.type == "cpu" else 2**22
        start, step, rows = 0, most, max(self.result.rows, 1)
        while start < rows:
            step = min(step, rows - start)
            try:
                yield self.chunk(slice(start, start + step), most if step > 1 else None)
                start, step = start + step, min(step + step // 8 + 1, most)
            except _TooMany as error:
                step = max(step * most * 3 // (4 * error.args[0]), 1)

    def chunk(self, rows: slice, most: int | None = None) -> _Chunk:
        sample, cells = self.result.sample[rows], [x[rows] for x in self.result.cells]
        known: _Known = dict(zip(self.letters, cells, strict=True))
        row = self.indices.arange(count := sample.shape[0])
        for letter in self.loops:
            parent, new = self.extended(letter, sample, known, most)
            sample, row = sample.index_select(0, parent), row.index_select(0, parent)
            known = {key: x.index_select(0, parent) for key, x in known.items()} | new
        read, is_stored = [], []
        for at, (variables, space) in enumerate(self.tensors):
            if at in self.tries:
                nodes = self.nodes(at, len(variables), known)
                read.append(self.tries[at][1].rows.index_select(0, nodes))
                if (at, len(variables)) not in known:
                    is_stored.append(read[-1] < space.rows)
            elif at < self.operands:
                read.append(space.find(sample, [known[a] for a in variables]))
        read = read[: self.operands]
        if is_stored:
            kept = functools.reduce(torch.logical_and, is_stored).nonzero()[:, 0]
            row, *read = (index.index_select(0, kept) for index in (row, *read))
        is_long = self.indices.is_traced or _is_long(row)
        return _Chunk(rows, _Terms(row, count, is_long), read)

    def nodes(self, at: int, depth: int, known: _Known) -> Tensor:
        """Each term's node in a tensor's trie, after so many of its variables."""
        letters, trie = self.tries[at]
        if depth == 1 or (at, depth) in known:
            return known[letters[0] if depth == 1 else (at, depth)]
        parents = self.nodes(at, depth - 1, known)
        return trie.levels[depth - 2].child(parents, known[letters[depth - 1]])

    def extended(
        self, letter: str, sample: Tensor, known: _Known, most: int | None
    ) -> tuple[Tensor, _Known]:
        """For each candidate: the term that it extends, and what is new about it."""
        name, offers = self.loops[letter], {}
        for at, (letters, trie) in self.tries.items():
            if letter in letters[1:]:
                level = trie.levels[(depth := letters.index(letter)) - 1]
                nodes = self.nodes(at, depth, known)
                start, end = (level.starts.index_select(0, nodes + i) for i in (0, 1))
                offers[at, depth + 1] = start, end - start, level.entities
        if not offers:  # every entity of the sample
            lists = self.indices.starts(name), self.indices.sizes[name]
            first, counts = (x.index_select(0, sample) for x in lists)
            parent, entity = _candidates(first, counts, most)
            return parent, {letter: entity}
        (key, (first, counts, entities)), *others = offers.items()
        if not others:  # the places are its nodes, which spares a search
            parent, place = _candidates(first, counts, most)
            return parent, {letter: entities.index_select(0, place), key: place}
        starts, lengths = (torch.stack([x[i] for x in offers.values()]) for i in (0, 1))
        counts, source = lengths.min(0)
        parent, place = _candidates(starts.gather(0, source[None])[0], counts, most)
        source, entity = source.index_select(0, parent), torch.zeros_like(place)
        for number, (_, _, entities) in enumerate(offers.values()):
            offered = entities.index_select(0, place * (source == number))
            entity = offered.where(source == number, entity)
        return parent, {letter: entity}


def _candidates(
    first: Tensor, counts: Tensor, most: int | None
) -> tuple[Tensor, Tensor]:
    """For lists of these starts and lengths: each item's list, and its place."""
    total = _number(counts.sum())
    _assert(total >= 0, "a count cannot be negative")
    if most and total > most:
        raise _TooMany(total)
    return _runs(counts, total, first)
