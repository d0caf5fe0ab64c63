"""Checking PyTorch Geometric's tensors, and following their edges."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..pytorch.graphs import _shape
from .checks import _read_cells
from .indices import (
    _assert,
    _assert_none,
    _Indices,
    _is_tracing,
    _number,
    _runs,
    _starts,
    _tally,
    _unique,
)
from .spaces import _AllCells


def _graph_sizes(x: Tensor, batch: Tensor | None, batch_size: int | None) -> Tensor:
    """The number of nodes of each graph."""
    if batch is None:
        batch = torch.zeros(x.shape[0], dtype=torch.long, device=x.device)
        batch_size = 1 if batch_size is None else batch_size
    batch = _as_indices("batch", batch)
    if batch.shape != x.shape[:1]:
        raise ValueError(f"batch must be [nodes] = [{len(x)}], got {_shape(batch)}.")
    numbers = nn.functional.pad(batch, (1, 0))
    decreases = batch < numbers[:-1]
    fault = "batch must number the graphs from 0, in increasing order."
    if _is_tracing():
        _assert_none(decreases, fault)
        if batch_size is None:
            batch_size = _number(numbers.max() + 1)
            _assert(batch_size >= 1, fault)
        return _tally(batch, batch_size)
    if decreases.any():
        raise ValueError(fault)
    sizes = batch.bincount(minlength=max(batch_size or 0, 0))
    if batch_size is not None and len(sizes) != batch_size:
        raise ValueError(f"batch has {len(sizes)} graphs, but {batch_size=}.")
    return sizes


def _edge_cells(edge_index: Tensor, indices: _Indices) -> Tensor:
    """`edge_index`, checked."""
    if type(edge_index).__name__ == "Graphs":
        raise ValueError("This Graphs is of another file: each serves its own network.")
    edges = _as_indices("edge_index", edge_index)
    if edges.dim() != 2 or len(edges) != 2:
        hint = " Transpose it." if edges.shape[1:] == (2,) else ""
        raise ValueError(f"edge_index must be [2, edges], got {_shape(edges)}.{hint}")
    if indices.is_traced:
        return _read_cells(edges, indices, ("n", "n"), "edge_index")
    graph = _AllCells(indices, ["n"]).sample
    if (outside := (edges < 0) | (edges >= len(graph))).any():
        node = int(edges[outside][0])
        raise ValueError(
            f"edge_index names node {node}, but the graphs' sizes add up to "
            f"{len(graph)} nodes."
        )
    if (crossing := graph[edges[0]] != graph[edges[1]]).any():
        raise ValueError(
            f"edge_index has the edge {edges[:, crossing][:, 0].tolist()}, which joins "
            "two graphs. Nodes are numbered through the batch, not in each graph."
        )
    return edges


def _as_indices(what: str, given: object) -> Tensor:
    if not isinstance(given, Tensor) or given.layout != torch.strided:
        got = given.layout if isinstance(given, Tensor) else type(given).__name__
        raise ValueError(f"{what} must be a dense tensor of integers, got {got}.")
    inexact = given.is_floating_point() or given.is_complex()
    if (inexact or given.dtype == torch.bool) and given.numel():
        raise ValueError(f"{what} must hold integers, got {given.dtype}.")
    return given.long()


def _distinct(pairs: Tensor, nodes: int) -> tuple[list[Tensor], Tensor]:
    """Each column of [2, count] once and in order, and where each of them went."""
    keys, rank = _unique(pairs[0] * nodes + pairs[1])
    rank = rank.long()
    # Not keys // nodes: on MPS, older PyTorch divides integers in float32.
    return [keys.scatter(0, rank, end) for end in pairs.unbind()], rank


def _pairs_within(
    hops: int, source: Tensor, target: Tensor, sizes: Tensor, most: int
) -> Tensor:
    """[2, count]: each (a, b) where at most `hops` edges lead one way or the other.

    The edges are sorted by source. A step that would try over `most` pairs raises.
    """
    _assert((nodes := _number(sizes.sum())) >= 0, "sizes cannot be negative.")
    degrees = _tally(source, nodes)
    start = end = torch.arange(nodes, device=source.device)  # of the newest pairs
    pairs = torch.stack([start, end])
    for _ in range(hops):
        counts = degrees.index_select(0, end)
        _assert((total := _number(counts.sum())) >= 0, "a count cannot be negative.")
        if not _is_tracing() and total > most:
            raise ValueError(
                f"Finding the pairs within {hops} hops takes {total:,} tries in this "
                f"batch: the limit is Graphs.max_cells = {most:,}. Use smaller batches "
                "or fewer --hops, or on dense graphs none."
            )
        pair, edge = _runs(counts, total, _starts(degrees).index_select(0, end))
        further = start.index_select(0, pair), target.index_select(0, edge)
        ends, rank = _distinct(torch.cat([pairs, torch.stack(further)], 1), nodes)
        is_old = _tally(rank.narrow(0, 0, pairs.shape[1]), ends[0].shape[0])
        new, pairs = (is_old == 0).nonzero()[:, 0], torch.stack(ends)
        start, end = (each.index_select(0, new) for each in ends)
        if not _is_tracing() and not len(new):
            break
    return torch.stack(_distinct(torch.cat([pairs, pairs.flip(0)], 1), nodes)[0])
