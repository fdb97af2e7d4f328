"""Reading a table of any length a piece at a time, for work that takes each row by itself."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data.options import TableOptions
from ncekit.data.recordings import file_stamp, read_npy
from ncekit.data.tables import reading
from ncekit.data.tables.delimited import read_delimited
from ncekit.data.tables.header import FittedLayout
from ncekit.data.tables.limits import MAX_LINE, check_shape
from ncekit.data.tables.table import Table
from ncekit.errors import InputError

PIECE_BYTES = 1 << 24
Piece = tuple[Table, float]
"""Some rows, and the share of the whole that has been read with them."""


def read_pieces(source: Any, options: TableOptions, known: FittedLayout) -> Iterator[Piece]:
    """Yield what `read_table` gives, in order. A small table or a workbook is one piece."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path is None and isinstance(source, np.ndarray) and source.nbytes > PIECE_BYTES:
        return _of_array("the array", lambda: source)
    if path is None or not path.is_file() or file_stamp(path)[0] <= PIECE_BYTES:
        return _slices(reading.read_table(source, None, options, known))
    if path.suffix.lower() == ".npy":  # Mapped anew each time, as mapped pages count as memory.
        return _of_array(str(path), lambda: read_npy(path))
    with path.open("rb") as file:
        form = reading.form_of(path, file.read(8))
    if form == "workbook":
        return _slices(reading.read_table(source, None, options, known))
    return _of_parquet(path) if form == "parquet" else _of_text(path, options, known)


def _rows_at_once(columns: int) -> int:
    return max(1, PIECE_BYTES // 8 // max(1, columns))


def _slices(table: Table) -> Iterator[Piece]:
    size = _rows_at_once(len(table.header))
    for first in range(0, max(1, len(table)), size):
        rows = np.arange(first, min(first + size, len(table)))
        yield table if len(table) <= size else table.take(rows), (first + size) / max(1, len(table))


def _of_array(name: str, opened: Any) -> Iterator[Piece]:
    count, size = len(array := opened()), _rows_at_once(array[0].size)
    for first in range(0, count, size):
        table = reading.from_array(name, np.array(opened()[first : first + size]))
        yield replace(table, lines=table.lines + first), (first + size) / count


def _of_parquet(path: Path) -> Iterator[Piece]:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            check_shape(str(path), 1, columns := file.metadata.num_columns)
            done = 0
            for batch in file.iter_batches(_rows_at_once(columns)):
                table = reading.from_arrow(str(path), pa.Table.from_batches([batch]))
                yield (
                    replace(table, lines=table.lines + done),
                    (done := done + len(table)) / file.metadata.num_rows,
                )
    except (pa.ArrowException, OSError) as error:
        raise reading.damaged(path) from error


def _of_text(path: Path, options: TableOptions, known: FittedLayout) -> Iterator[Piece]:
    """Each piece is read under the lines that stand above the first row of data."""
    name, hints, notes = (
        str(path),
        reading.hints_for(None, options, known),
        defaultdict[str, list[int]](list),
    )
    top, above, before, first = "", 0, 0, None
    for text, share in _whole_lines(path, options.encoding or "utf-8"):
        table = read_delimited(name, (top + text).encode(errors="replace"), hints, before)
        if first is None:
            first, above = replace(table, columns=[]), int(table.lines[0]) - 1 if len(table) else 0
            top = "".join(f"{line}\n" for line in text.split("\n", above)[:above])
        elif (table.header, table.named) != (first.header, first.named):
            raise InputError(f"{name}: its columns change after row {before:,}. Give it in parts.")
        for note, rows in table.notes.items():
            notes[note] += [row for row in rows if not before or row > before + above]
        last = max(
            [
                *table.lines[-1:],
                *(rows[-1] for rows in table.notes.values() if rows),
                before + above,
            ]
        )
        before = last - above + len(text) - len(text.rstrip("\n")) - 1
        comma = first.decimal_comma if table.decimal_comma is None else table.decimal_comma
        yield replace(table, decimal_comma=comma, options=options), share
    assert first is not None
    replace(first, notes=dict(notes)).announce()


def _whole_lines(path: Path, encoding: str) -> Iterator[tuple[str, float]]:
    """Cut text at the ends of lines that lie outside quotes."""
    try:
        with path.open(encoding=encoding) as file:
            while text := file.read(PIECE_BYTES):
                text += file.readline(MAX_LINE)
                more, quotes = list[str](), text.count('"')
                while quotes % 2 and len(more) < 1000 and (line := file.readline(MAX_LINE)):
                    more.append(line)
                    quotes += line.count('"')
                share = os.lseek(file.fileno(), 0, os.SEEK_CUR) / file_stamp(path)[0]
                yield (text + "".join(more)).removeprefix("\ufeff"), share
    except (UnicodeError, LookupError) as error:
        raise reading.encoding_error(str(path), encoding, error) from error
