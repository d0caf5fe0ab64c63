"""Read a table with a graph in each row, and split it for training."""

import csv
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from graph_batches import Array, Graph, GraphArrays
from harness import InputError

PARTS = ("train", "valid", "test")
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "validation", "validate", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT = 0.1  # the share of the graphs in each part that the file does not give
LONGEST_CELL = 2**31 - 1  # csv refuses more than 128 KB unless told


class Table(NamedTuple):
    graphs: GraphArrays
    train: Array  # the numbers of its graphs
    valid: Array
    test: Array
    lines: list[int]  # of each graph in the file
    skipped_lines: list[int]


def read_table(
    file: Path,
    columns: Sequence[str],
    parse: Callable[..., Graph],
    seed: int,
    optional: Sequence[str] = (),
) -> Table:
    """`parse` takes a row's cells in `columns`, then in `optional` ("" if absent).

    It raises ValueError to skip the row, and InputError to stop.
    """
    header, rows = _read_rows(file, columns)
    names = [_name(column) for column in [*columns, *optional]]
    graphs, splits, skipped = [], [], []
    for line, cells in rows.items():
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        split = row.get("split", "train")
        try:
            if any(cells[len(header) :]):
                raise InputError(f"expected {len(header)} cells, got {len(cells)}")
            if split.lower() not in SPLITS:
                raise ValueError(f"the split {split!r} is not train, valid or test")
            graphs.append(parse(*(row.get(name, "") for name in names)))
            splits.append(SPLITS[split.lower()])
        except ValueError as error:
            print(f"{file}, line {line}: skipped: {error}", file=sys.stderr)
            skipped.append(line)
        except InputError as error:
            raise InputError(f"{file}, line {line}: {error}") from None
    train, valid, test = _split(file, graphs, splits, seed)
    if len(train) < 2:
        raise InputError(
            f"{file} has too few rows to train on: of {len(rows)}, {len(skipped)} are "
            f"skipped and {len(valid) + len(test)} are for validation and the test"
        )
    print(
        f"{len(train)} rows to train on, {len(valid)} to validate, {len(test)} to "
        f"test, {len(skipped)} skipped",
        file=sys.stderr,
    )
    lines = sorted(rows.keys() - skipped)
    return Table(GraphArrays(graphs), train, valid, test, lines, skipped)


def _split(
    file: Path, graphs: Sequence[Graph], splits: Sequence[str], seed: int
) -> list[Array]:
    """The rows of each part. A part with none is drawn from the training rows.

    The rows of one graph stay together, or the test would hold graphs trained on.
    """
    keys = [graph.nodes.tobytes() + graph.adjacency.tobytes() for graph in graphs]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    graph_of_row = np.array([numbers[key] for key in keys], dtype=int)
    parts = {part: np.flatnonzero([s == part for s in splits]) for part in PARTS}
    random = np.random.default_rng(seed)
    count = max(1, round(HELD_OUT * len(set(graph_of_row[parts["train"]]))))
    for part in ("test", "valid"):
        if not len(parts[part]) and len(parts["train"]):
            rows, held = parts["train"], graph_of_row[parts["train"]]
            drawn = np.isin(held, random.permutation(np.unique(held))[:count])
            parts[part], parts["train"] = rows[drawn], rows[~drawn]
            print(f"{file} has no {part} rows: drawing {drawn.sum()}", file=sys.stderr)
    return list(parts.values())


def _name(column: str) -> str:
    return column.strip().lower()


def _read_rows(
    file: Path, columns: Sequence[str]
) -> tuple[list[str], dict[int, list[str]]]:
    """The header, which is the first line to name columns[0], and the rows by line."""
    csv.field_size_limit(LONGEST_CELL)
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            lines = stream.readlines()
        start, delimiter = _find_header(lines, _name(columns[0]))
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header = [_name(cell) for cell in next(reader)]
        rows = [(start + reader.line_num, [c.strip() for c in row]) for row in reader]
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text: save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{file}: {error}") from None
    for (before, _), (line, cells) in pairwise([(start + 1, header), *rows]):
        row = dict(zip(header, cells, strict=False))
        is_split = any("\n" in row.get(_name(column), "") for column in columns)
        spans_lines = line > before + 1
        if is_split or (
            spans_lines and _has_stray_quote(lines[before:line], delimiter)
        ):
            raise InputError(f"{file}, line {before + 1}: a quote runs to line {line}")
    for column in [*columns, "split"]:
        if header.count(_name(column)) > 1:
            raise InputError(f"{file} has more than one column {column!r}")
        if column in columns and _name(column) not in header:
            raise InputError(f"{file} has no column {column!r}, only {header}")
    return header, {line: cells for line, cells in rows if any(cells)}


def _has_stray_quote(lines: Sequence[str], delimiter: str) -> bool:
    """A row may span lines, as a note does, only if its quotes are in order."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False


def _find_header(lines: Sequence[str], column: str) -> tuple[int, str]:
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if column in map(_name, cells):
                return number, delimiter
    raise ValueError(f"no line is a header with the column {column!r}")
