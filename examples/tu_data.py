"""Read a graph classification set in the text format of Morris et al., "TUDataset"."""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from harness import InputError
from torch import Tensor


@dataclass(frozen=True)
class Graph:
    """Types and labels are renumbered from 0; without a file of types, all are 0."""

    node_types: Tensor  # [n]
    edges: Tensor  # [m, 2]: one row for each direction, nodes numbered from 0
    edge_types: Tensor  # [m]
    label: int


def read_graphs(folder: Path) -> list[Graph]:
    """The graphs in `folder`, which holds NAME_A.txt and the files that go with it.

    Ids that no node has, as in the set Fingerprint, are left out with their labels.
    """
    found = sorted(folder.glob("[!.]*_A.txt"))
    if len(found) != 1:
        raise InputError(f"expected one file NAME_A.txt in {folder}, got {len(found)}")

    def file(part: str) -> Path:
        return folder / f"{found[0].name.removesuffix('A.txt')}{part}.txt"

    graph_of, labels = _read_graph_ids(file("graph_indicator"), file("graph_labels"))
    edges = _read_integers(file("A"), 2) - 1
    _check_range(file("A"), edges + 1, len(graph_of), "node")
    node_types = _read_types(file("node_labels"), len(graph_of), "node")
    edge_types = _read_types(file("edge_labels"), len(edges), "edge")

    crossing = edges[graph_of[edges[:, 0]] != graph_of[edges[:, 1]]]
    if len(crossing):
        i, j = (crossing[0] + 1).tolist()
        raise InputError(f"{file('A')}: the edge {i}, {j} joins two different graphs")
    nodes_by_graph = _group(graph_of, len(labels))
    edges_by_graph = _group(graph_of[edges[:, 0]], len(labels))
    position = torch.empty_like(graph_of)  # of each node within its graph
    graphs = []
    for nodes, rows, label in zip(
        nodes_by_graph, edges_by_graph, labels.tolist(), strict=True
    ):
        position[nodes] = torch.arange(len(nodes))
        graphs.append(
            Graph(node_types[nodes], position[edges[rows]], edge_types[rows], label)
        )
    return graphs


def _read_graph_ids(indicator: Path, labels: Path) -> tuple[Tensor, Tensor]:
    """Each node's graph and each graph's class, both numbered from 0 without gaps."""
    classes = _read_integers(labels, 1)[:, 0]
    ids, graph_of = torch.unique(
        _read_integers(indicator, 1)[:, 0], return_inverse=True
    )
    if len(classes) != len(ids):  # then there is a line for each id, used or not
        _check_range(indicator, ids, len(classes), "graph")
        unused = len(classes) - len(ids)
        print(f"{labels}: left out {unused} graph(s) with no nodes", file=sys.stderr)
        classes = classes[ids - 1]
    return graph_of, torch.unique(classes, return_inverse=True)[1]


def _group(keys: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each key from 0 to count - 1, the positions that hold it."""
    sizes = keys.bincount(minlength=count).tolist()
    return tuple(torch.split(keys.argsort(stable=True), sizes))


def _read_types(file: Path, count: int, kind: str) -> Tensor:
    if not file.exists():
        return torch.zeros(count, dtype=torch.long)
    rows = _read_integers(file, None)  # a few sets give several labels a line
    if len(rows) != count:
        raise InputError(f"{file} has {len(rows)} lines for {count} {kind}s")
    types: Tensor = torch.unique(rows, dim=0, return_inverse=True)[1]
    return types


def _check_range(file: Path, rows: Tensor, count: int, kind: str) -> None:
    outside = rows[(rows < 1) | (rows > count)]
    if len(outside):
        raise InputError(
            f"{file} names {kind} {int(outside[0])}, but {kind}s run from 1 to {count}"
        )


def _read_integers(file: Path, columns: int | None) -> Tensor:
    """One row a line. With `columns=None`, the first line sets their number."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise InputError(f"{file} does not exist") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text") from None
    rows = []
    for number, line in enumerate(lines, 1):
        if words := line.replace(",", " ").split():
            columns = columns or len(words)
            if len(words) != columns or not all(map(_is_integer, words)):
                raise InputError(
                    f"{file}, line {number}: "
                    f"expected {columns} integer(s), got {line[:60]!r}"
                )
            rows.append(list(map(int, words)))
    if not rows:
        raise InputError(f"{file} is empty")
    return torch.tensor(rows)


def _is_integer(word: str) -> bool:
    return word.removeprefix("-").isdecimal() and len(word) < 19  # fits in int64
