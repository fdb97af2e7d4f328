"""Tables in text: finding the separator, and splitting by it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ncekit.data.tables import cells
from ncekit.data.tables.grid import (
    SAMPLE,
    Row,
    Top,
    find_top,
    from_grid,
    is_comment,
    is_total,
    names_column,
)
from ncekit.data.tables.limits import MAX_LINE
from ncekit.data.tables.table import Table
from ncekit.errors import InputError

# In order of preference. The last one is in no text, and so gives a single column.
SEPARATORS, NONE = "\t;|, ", "\x1f"
END = "\x03"
HEAD_LINES = re.compile(rb"(?:[^\r\n]*(?:\r\n|\r|\n|$)){,%d}" % SAMPLE)
DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


def read_delimited(name: str, utf8: bytes, required: str | None) -> Table:
    head = (start := next(HEAD_LINES.finditer(utf8)))[0].decode()
    if max(map(len, head.splitlines()), default=0) > MAX_LINE:
        raise InputError(
            f"{name}: has a line of over {MAX_LINE:,} characters. Give a table of rows."
        )
    try:
        samples = {x: _sample(head, x) for x in SEPARATORS + NONE}
        separator = _separator(samples, required)
        sample = samples[separator]
        table, decimal_comma = None, _has_decimal_commas(sample, separator)
        if start.end() < len(utf8) and separator not in (" ", NONE) and _is_tidy(head, separator):
            top = find_top(name, sample, required)
            # A header of numbers, if repeated, would pass for measurements.
            as_text = required or decimal_comma or (top.named and top.header[-1].isdecimal())
            measured = set() if as_text else _measurements(sample[top.first :])
            table = _regular(name, utf8, separator, top, measured)
        if table is None:
            table = from_grid(name, _closed_rows(name, utf8.decode(), separator), required)
    except csv.Error as error:
        raise InputError(
            f"{name}: isn't a well-formed table ({error}). Check its quotes, or save it as Parquet."
        ) from error
    return replace(table, decimal_comma=decimal_comma)


def _has_decimal_commas(sample: list[Row], separator: str) -> bool:
    commas = [x for row in sample for x in row if DECIMAL_COMMA.fullmatch(x)]
    sure = any(not cells.THOUSANDS.fullmatch(cell) for cell in commas)
    points = any("." in x and cells.PLAIN.fullmatch(x) for row in sample for x in row)
    return sure or (separator == ";" and not points)


def _sample(head: str, separator: str) -> list[Row]:
    """With a wrong separator, a long line is one cell, and may be too long for that."""
    try:
        return list(islice(_rows(head, separator), SAMPLE))
    except csv.Error:
        return []


def _separator(samples: dict[str, list[Row]], required: str | None) -> str:
    if required is not None:
        naming = (x for x in SEPARATORS if any(names_column(row, required) for row in samples[x]))
        return next(naming, ",")
    lines = [row[0] for row in samples[NONE] if any(row) and not is_comment(row)]
    values = [line.strip('"') for line in lines[1:] if not cells.is_blank(line)]
    one_name = values and "," not in lines[0] and not cells.looks_numeric(lines[0])
    if one_name and all(cells.looks_numeric(x) and " " not in x for x in values):
        return NONE  # Its numbers may have decimal commas.

    def regular_rows(separator: str) -> float:
        widths = Counter(len(row) for row in samples[separator] if any(row) and len(row) > 1)
        count = max(widths.values(), default=0) if 2 * widths.total() > len(lines) else 0
        return count / 4 if separator == " " else count

    return max(NONE + SEPARATORS, key=regular_rows)


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    source = (line.removeprefix("# ").strip() for line in lines) if separator == " " else lines
    for row in csv.reader(source, delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def _closed_rows(name: str, text: str, separator: str) -> Iterator[Row]:
    # A quote that is never closed would swallow the rest of the file, with this last line.
    for line, row in enumerate(_rows(f"{text}\n{END}", separator), 1):
        if row == [END]:
            return
        if row and row[-1].endswith(END):
            raise InputError(f"{name}, row {line}: a quote is never closed. Close or remove it.")
        yield row


def _is_tidy(head: str, separator: str) -> bool:
    return f"{separator} " not in head and all(x.count('"') % 2 == 0 for x in head.splitlines())


def _measurements(rows: list[Row]) -> set[int]:
    """Columns of plain decimals that seldom repeat. No one's name is spelled so."""
    columns = enumerate(map(set, zip(*rows, strict=False)))
    return {
        place
        for place, distinct in columns
        if 2 * sum("." in x and bool(cells.PLAIN.fullmatch(x)) for x in distinct) > len(rows)
    }


def _regular(name: str, utf8: bytes, separator: str, top: Top, measured: set[int]) -> Table | None:
    """The quick way, for a long file. None if some row needs mending or explaining.

    The `measured` columns are never held as text, which would double their memory.
    """
    types = {str(n): pa.float64() if n in measured else pa.string() for n in range(len(top.header))}
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(utf8),
            pyarrow.csv.ReadOptions(column_names=list(types), skip_rows=top.first),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                null_values=sorted(cells.MISSING),
                strings_can_be_null=True,
                check_utf8=False,
            ),
        ).columns
    except pa.ArrowInvalid:
        return _regular(name, utf8, separator, top, set()) if measured else None
    first, last = columns[0], columns[-1]
    # A comment, a second header or an open quote in a measured column would have been no number.
    odd = [] if 0 in measured else [pc.starts_with(first, "#")]
    if len(columns) - 1 not in measured:
        odd += [pc.match_substring(last[-1:], "\n"), *[pc.equal(last, top.header[-1])] * top.named]
    end = [x[-1].cast(pa.string()).as_py() for x in columns]
    if any(pc.any(rows).as_py() for rows in odd) or is_total(end):
        return None
    for place in measured:  # In one piece, NumPy can share it.
        columns[place] = pa.array(np.asarray(columns[place]), from_pandas=True)
    table = Table(name, top.header, columns, top.first + 1 + np.arange(len(first)), named=top.named)
    if not all(column.null_count for column in columns):
        return table
    # A row of NA keeps its place and an empty one doesn't, and only the slow way tells them apart.
    return table if np.any([np.asarray(x.is_valid()) for x in columns], 0).all() else None
