"""From a grid of text to a table: past titles and empty rows, to the header and the data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ncekit.data.tables import cells
from ncekit.data.tables.limits import check_shape
from ncekit.data.tables.table import Table
from ncekit.errors import InputError, warn

# Rows that are read to find the header.
SAMPLE = 200
TOTALS = {"total", "totals", "grand total", "sum"}
Row = list[str]


@dataclass(frozen=True)
class Top:
    header: list[str]
    first: int
    """The index of the first row that may hold data."""
    named: bool = True


def find_top(name: str, rows: Sequence[Row], required: str | None) -> Top:
    """The header is the row that names `required`, or else the names just above the numbers."""
    check_shape(name, 1, max(map(len, rows), default=0))
    filled = {n: row for n, row in enumerate(rows) if any(row) and not is_comment(row)}
    if required is not None:
        for number, row in filled.items():
            if names_column(row, required):
                return Top(row, number + 1)
        found = f"It begins: {', '.join(filled[min(filled)])[:100]}" if filled else "It is empty"
        raise InputError(
            f"{name}: needs a header with a column named {required!r} and another. {found}."
        )
    if not filled:
        raise InputError(f"{name}: is empty. Give a table with a header and rows of numbers.")

    body = list(filled.values())[len(filled) // 2 :]
    counts = Counter(n for row in body for n, cell in enumerate(row) if not cells.is_blank(cell))
    numbers = Counter(n for row in body for n, cell in enumerate(row) if cells.looks_numeric(cell))
    numeric = [n for n in counts if numbers[n] > counts[n] / 2] or list(counts)
    width, top = max(map(len, body)), None
    for number, row in enumerate(rows):
        row = [row[0].removeprefix("#").strip(), *row[1:]] if row else row
        own = [row[n] for n in numeric if n < len(row) and not cells.is_blank(row[n])]
        words = [cell for cell in own if not cells.looks_numeric(cell)]
        full = len(own) >= len(numeric) - (row[:1] == [""]) and bool(own)
        if top is None and full and _counts_up(row):
            return Top(row, number + 1)
        if top is not None and _are_dated_alike(row, body[0], numeric):
            break
        if top is not None and _are_units(words, top.header):
            top = Top(top.header, number + 1)
        elif (full or top is None) and len(words) > len(numeric) / 2:
            top = Top(row, number + 1)
            if not numbers:
                break
        elif len(own) > len(words) and not is_comment(rows[number]) and (top or len(row) >= width):
            if top is not None or full:
                break
        elif top is None and full and words and len(numeric) > 2:
            top = Top(row, number + 1)
    if top is not None:
        return top
    first = next((n for n, row in filled.items() if any(map(cells.looks_numeric, row))), 0)
    return Top([str(n) for n in range(width)], first, named=False)


def from_grid(name: str, grid: Iterable[Sequence[str | None]], required: str | None) -> Table:
    rows = [[(cell or "").strip() for cell in row] for row in grid]
    top = find_top(name, rows[:SAMPLE], required)
    check_shape(name, sum(map(any, rows)), len(top.header))
    width, kept, lines = len(top.header), [], []
    for line, row in enumerate(rows[top.first :], top.first + 1):
        # Files joined end to end repeat the header.
        if not any(row) or is_comment(row) or (top.named and row == top.header):
            continue
        if any(row[width:]):
            raise InputError(
                f"{name}, row {line}: has {len(row)} cells, and the header has {width}. "
                "Name every column, and put quotes around a value that holds the separator."
            )
        kept.append(row + [""] * (width - len(row)))
        lines.append(line)
    if required is None and kept and is_total(kept[-1]):
        warn(f"{name}: left out row {lines.pop()}, which holds totals.")
        kept.pop()
    if width == 1 and lines and (gaps := lines[-1] - lines[0] + 1 - len(lines)):
        warn(f"{name}: left out {gaps:,} empty rows. To keep a row's place, write NA in it.")
    columns = [pa.array([row[n] or None for row in kept], pa.string()) for n in range(width)]
    return Table(name, top.header, columns, np.array(lines, np.int64), named=top.named)


def names_column(row: Sequence[str], required: str) -> bool:
    return required in map(cells.key, row) and sum(map(bool, row)) > 1


def is_comment(row: Sequence[str]) -> bool:
    return bool(row) and (row[0] == "#" or row[0].startswith("# "))


def is_total(row: Sequence[str | None]) -> bool:
    return cells.key(next(filter(None, row), "")).rstrip(":") in TOTALS


def _are_units(words: Row, above: Row) -> bool:
    """Bare symbols may be names too, so they count only under as many other names."""
    if all(cell[0] in "([$€£¥₹%°" for cell in words):
        return bool(words)
    units = sum(bool(cells.UNIT.fullmatch(cell)) for cell in words)
    return 3 * units >= 2 * len(words) and sum(map(bool, above)) >= max(2, len(words))


def _are_dated_alike(row: Row, data: Row, numeric: list[int]) -> bool:
    """Then the row is data too, whatever words stand in place of its numbers."""
    return any(
        n not in numeric and a[:1].isdigit() and re.sub(r"\d+", "0", a) == re.sub(r"\d+", "0", b)
        for n, (a, b) in enumerate(zip(row, data, strict=False))
    )


def _counts_up(row: Row) -> bool:
    """0, 1, 2, ... is the header that pandas writes for an array."""
    names = row[1:] if row[:1] == [""] else row
    return len(names) > 1 and names == [str(n) for n in range(len(names))]
