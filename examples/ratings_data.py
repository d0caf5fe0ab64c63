"""Read ratings from a table with the columns user, item and rating."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

from harness import InputError

COLUMNS = ("user", "item", "rating")


class Rating(NamedTuple):
    user: str
    item: str
    value: float


def read_ratings(file: Path) -> list[Rating]:
    """Ids are text. Without a header there must be just these three columns."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            lines = stream.readlines()
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text") from None
    ratings, start = [], 0
    reader = csv.reader(lines)
    try:
        start, delimiter, names = _layout(lines)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            if any(cells[len(names) :]) or len(cells) < len(names):
                raise ValueError(f"expected {len(names)} cells, got {len(cells)}")
            user, item, value = (cells[names.index(name)] for name in COLUMNS)
            if not (user and item):
                raise ValueError("the user or the item is empty")
            ratings.append(Rating(_id(user), _id(item), _number(value)))
    except (ValueError, csv.Error) as error:
        line = start + max(1, reader.line_num)
        raise InputError(f"{file}, line {line}: {error}") from None
    if not ratings:
        raise InputError(f"{file} has no ratings")
    return ratings


def _layout(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line at which the ratings start, their delimiter and the columns' names."""
    rows = [
        (number, delimiter, cells)
        for number, line in enumerate(lines[:20])
        for delimiter in ",;\t|"
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if line.strip()
    ]
    for number, delimiter, cells in rows:
        names = [_column(cell) for cell in cells]
        if all(names.count(name) == 1 for name in COLUMNS):
            while not names[-1]:
                names.pop()
            return number + 1, delimiter, names
    for number, delimiter, cells in rows[:4]:
        if len(cells) == 3 and re.fullmatch(r"[-+]?[\d.,]+", cells[2].strip()):
            return number, delimiter, list(COLUMNS)
    raise ValueError("expected a header with one column each for user, item and rating")


def _column(title: str) -> str:
    """userId, User ID and user_id are all "user"."""
    name = re.sub(r"[\s_]*id$", "", title.strip().lower())
    return "item" if name == "movie" else name


def _id(text: str) -> str:
    """pandas writes 7 as 7.0 in a column that has had a gap."""
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def _number(text: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {text!r} is ambiguous: use a decimal point")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the rating {text!r} is not a number such as 3.5")
    return value
