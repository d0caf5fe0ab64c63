"""Graphs with categorical features, kept in a few arrays so that batching is quick."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]


class Graph(NamedTuple):
    nodes: Array  # [nodes, features], each a category's number
    adjacency: Array  # [nodes, nodes]: 0 for no edge, or 1 + the edge's category
    targets: Sequence[float]


class Batch(NamedTuple):
    """The fields have PyTorch Geometric's names."""

    x: Tensor
    edge_index: Tensor
    edge_attr: Tensor
    batch: Tensor
    y: Tensor


class GraphArrays:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        edges = [graph.adjacency.nonzero() for graph in graphs]
        self.node_counts = np.array([len(graph.nodes) for graph in graphs])
        self.edge_counts = np.array([len(source) for source, _ in edges])
        self.node_starts = _starts(self.node_counts)
        self.edge_starts = _starts(self.edge_counts)
        self.nodes = np.concatenate([graph.nodes for graph in graphs], dtype=np.int64)
        self.edge_index = np.concatenate(edges, axis=1, dtype=np.int64)
        kinds = [g.adjacency[at] - 1 for g, at in zip(graphs, edges, strict=True)]
        self.edges = np.concatenate(kinds, dtype=np.int64)
        self.targets = np.array([graph.targets for graph in graphs], dtype=np.float64)

    def __len__(self) -> int:
        return len(self.targets)

    def batch(self, chosen: Array, device: torch.device) -> Batch:
        node_counts, edge_counts = self.node_counts[chosen], self.edge_counts[chosen]
        nodes = _ranges(self.node_starts[chosen], node_counts)
        edges = _ranges(self.edge_starts[chosen], edge_counts)
        first_node = _starts(node_counts).repeat(edge_counts)
        fields = (
            self.nodes.take(nodes, axis=0),
            self.edge_index.take(edges, axis=1) + first_node,
            self.edges[edges],
            np.arange(len(chosen)).repeat(node_counts),
            self.targets[chosen],
        )
        return Batch(*(torch.from_numpy(field).to(device) for field in fields))

    def batches(self, rows: Array, size: int, device: torch.device) -> Iterator[Batch]:
        """The sizes are evened out: a tiny last batch would upset BatchNorm."""
        for chosen in np.array_split(rows, -(-len(rows) // size)):
            yield self.batch(chosen, device)


def _starts(counts: Array) -> Array:
    starts: Array = counts.cumsum() - counts
    return starts


def _ranges(starts: Array, counts: Array) -> Array:
    """range(start, start + count) for each pair, one after another."""
    rows: Array = np.arange(counts.sum()) + (starts - _starts(counts)).repeat(counts)
    return rows
