"""Read a table of graphs whose edges carry relations, each with a queried pair."""

import re
import sys
from pathlib import Path

import numpy as np
from graph_batches import Graph
from graph_tables import Table, read_table
from harness import InputError

MOST_NODES = 200  # a round of the pair models takes n³ time


def read_relations(file: Path, seed: int) -> tuple[Table, list[str]]:
    """The table, and the names of its relations in the order of their numbers.

    A node's two features say whether it is the query's source, and its target. A
    graph's targets are the answer, k and b. Where the file has no k or b, they are 0.
    """
    relations: dict[str, int] = {}
    spellings: dict[str, str] = {}

    def number(relation: str) -> int:
        if (first := spellings.setdefault(relation.casefold(), relation)) != relation:
            raise InputError(
                f"{relation!r} and {first!r} differ only in case: spell them alike if "
                "they are one relation, or else rename one"
            )
        return relations.setdefault(relation, len(relations))

    def parse(edges: str, query: str, target: str, k: str, b: str) -> Graph:
        known: dict[tuple[str, str], str] = {}
        for edge in re.sub(r"\s*,\s*", ",", edges).replace(";", " ").split():
            parts = edge.split(",")
            if len(parts) != 3 or not all(parts):
                raise ValueError(f"the edge {edge!r} is not source,target,relation")
            if known.setdefault((parts[0], parts[1]), parts[2]) != parts[2]:
                raise ValueError(f"the pair {parts[0]},{parts[1]} has two relations")
        # By name, so that the split knows a graph whatever the order of its edges.
        names = sorted({name for pair in known for name in pair})
        nodes = {name: place for place, name in enumerate(names)}
        ends = [end.strip() for end in query.split(",")]
        if len(ends) != 2 or not all(end in nodes for end in ends):
            raise ValueError(f"the query {query!r} is not two nodes of the edges")
        if not target:
            raise ValueError("the target is empty")
        if len(nodes) > MOST_NODES:
            raise InputError(f"{len(nodes)} nodes are more than {MOST_NODES}")
        group = [_count("k", k), _count("b", b)]

        roles = np.zeros((len(nodes), 2), np.int8)
        roles[nodes[ends[0]], 0] = roles[nodes[ends[1]], 1] = 1
        adjacency = np.zeros((len(nodes), len(nodes)), np.int32)
        for (i, j), relation in known.items():
            adjacency[nodes[i], nodes[j]] = 1 + number(relation)
        return Graph(roles, adjacency, [number(target), *group])

    table = read_table(file, ["edges", "query", "target"], parse, seed, ["k", "b"])
    print(f"{len(relations)} relations: {' '.join(relations)}", file=sys.stderr)
    return table, list(relations)


def _count(column: str, text: str) -> int:
    digits = text.removesuffix(".0") or "0"
    if not digits.isdecimal() or len(digits) > 9:
        raise ValueError(f"{column} is {text!r}, not a count")
    return int(digits)
