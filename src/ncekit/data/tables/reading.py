"""Reading a file, an array or a data frame as a table, whole or a piece at a time."""

import codecs
import io
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ncekit.data.options import DEFAULT_OPTIONS, TableOptions
from ncekit.data.recordings import column_names, file_stamp, read_npy, to_numpy
from ncekit.data.tables.delimited import read_delimited
from ncekit.data.tables.header import FittedLayout, HeaderHints
from ncekit.data.tables.table import MAX_BYTES, MAX_LINE, UNNAMED, Table, check_bytes, check_shape
from ncekit.data.tables.workbook import read_workbook
from ncekit.errors import InputError

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
SUFFIXES = {".csv", ".tsv", ".npy", ".parquet", *WORKBOOKS}
# How a zipped workbook, an old workbook and a Parquet file begin. Loggers also call text .xls.
WORKBOOK_STARTS, PARQUET_START = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1"
PIECE_BYTES = 1 << 24
Piece = tuple[Table, float]
"""Some rows, and the share of the whole that has been read with them."""


def read_table(
    source: Any,
    required: str | Sequence[str] | None = None,
    options: TableOptions = DEFAULT_OPTIONS,
    known: FittedLayout | None = None,
    quiet: bool = False,
) -> Table:
    """Read delimited text, a workbook, Parquet, .npy, an array or a data frame.

    Args:
        required: A column that a file's header must have, or several of which it must have one.
        known: The table that a model was fitted on, if this one is for that model.
        quiet: Give no warning of the rows that aren't data. They are in the table's `notes`.
    """
    if isinstance(source, Table):
        return source
    if hasattr(source, "columns"):
        table = _from_frame(source)
    elif not isinstance(source, str | os.PathLike):
        table = from_array("the array", source)
    elif (path := Path(source)).suffix.lower() == ".npy":
        table = from_array(str(path), read_npy(path))
    else:
        known = known or FittedLayout()
        sheet = None if options.sheet == known.sheet else options.sheet
        table = _from_file(path, hints_for(required, options, known), sheet, options.encoding)
    if not quiet:
        table.announce()
    return replace(table, options=options)


def hints_for(
    required: str | Sequence[str] | None, options: TableOptions, known: FittedLayout
) -> HeaderHints:
    """What a model was fitted with is only a hint, since new files may be laid out otherwise."""
    row = None if options.header_row == known.header_row else options.header_row
    return HeaderHints(row, [required] if isinstance(required, str) else required or (), known)


def form_of(path: Path, opening: bytes) -> Literal["parquet", "workbook", "text"]:
    if (suffix := path.suffix.lower()) == ".parquet" or opening.startswith(PARQUET_START + b"\x15"):
        return "parquet"
    is_workbook = opening.startswith(WORKBOOK_STARTS) or suffix in WORKBOOKS - {".xls"}
    return "workbook" if is_workbook else "text"


def damaged(path: Path) -> InputError:
    return InputError(f"{path}: isn't a whole {path.suffix} file of plain values. Save it again.")


def read_bytes(path: Path) -> bytes:
    """Read a whole file, unless it is over the limit for a table."""
    try:
        check_bytes(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a table.") from error


def decode_text(name: str, content: bytes, encoding: str | None) -> str:
    """Decode text, in UTF-8 by default, and drop any byte order mark."""
    encoding = encoding or "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise encoding_error(name, encoding, error) from error


def encoding_error(name: str, encoding: str, cause: object) -> InputError:
    """Make the error for text that isn't in this encoding."""
    remedy = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    if encoding != "utf-8":  # It may be the one that a model was fitted with.
        remedy = "Name its encoding, as in --encoding utf-8 or --encoding cp1252"
    return InputError(f"{name}: can't be read as {encoding} ({cause}). {remedy}.")


def from_array(name: str, source: Any) -> Table:
    array = to_numpy(name, source)
    if hasattr(source, "toarray") or array.dtype.kind == "c":
        what = "Complex" if array.dtype.kind == "c" else "Sparse"
        raise InputError(f"{name}: {what} data not supported. Give a dense array of real numbers.")
    if array.dtype.names:
        return Table.from_columns(name, {field: array[field] for field in array.dtype.names})
    if array.shape[1:] == (0,):  # In scikit-learn's words, which its checks look for.
        raise InputError(
            f"{name}: has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{name}: has shape {array.shape}. Give a table's path, a data frame, or numbers of "
            "shape (rows,) or (rows, columns)."
        )
    check_shape(name, len(array), array.size // len(array))
    return Table.from_columns(name, dict(enumerate(array.reshape(len(array), -1).T)), named=False)


def from_arrow(name: str, table: Any) -> Table:
    table.validate(full=True)
    # pandas stores an index with no name last, and CSV would have it first.
    columns = dict(zip(table.column_names, table.columns, strict=True))
    levels = [columns.pop(x) for x in table.column_names if re.fullmatch(r"__index_level_\d+__", x)]
    return Table.from_columns(name, {f"{UNNAMED}{n}": x for n, x in enumerate(levels)} | columns)


def read_pieces(source: Any, options: TableOptions, known: FittedLayout) -> Iterator[Piece]:
    """Yield what `read_table` gives, in order. A small table or a workbook is one piece."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path is None and isinstance(source, np.ndarray) and source.nbytes > PIECE_BYTES:
        return _of_array("the array", lambda: source)
    if path is None or not path.is_file() or file_stamp(path)[0] <= PIECE_BYTES:
        return _slices(read_table(source, None, options, known))
    if path.suffix.lower() == ".npy":  # Mapped anew each time, as mapped pages count as memory.
        return _of_array(str(path), lambda: read_npy(path))
    with path.open("rb") as file:
        form = form_of(path, file.read(8))
    if form == "workbook":
        return _slices(read_table(source, None, options, known))
    return _of_parquet(path) if form == "parquet" else _of_text(path, options, known)


def _from_file(path: Path, wanted: HeaderHints, sheet: str | None, encoding: str | None) -> Table:
    if encoding in (None, "utf-8") and _is_long_utf8(path):
        return read_delimited(str(path), path, wanted)
    name, content = str(path), read_bytes(path)
    if (form := form_of(path, content)) == "text":
        if not (encoding in (None, "utf-8") and content.isascii()):  # Skipping it saves a quarter.
            content = decode_text(name, content, encoding).encode(errors="replace")
        if content.count(b"\0", 0, 200) > 20:
            raise encoding_error(name, encoding or "utf-8", "it has zero bytes")
        return read_delimited(name, content, wanted)
    try:
        if form == "parquet":
            return _from_parquet(name, content)
        return read_workbook(name, content, wanted, sheet)
    except (InputError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # Each library has several errors for a damaged file.
        raise damaged(path) from error


def _is_long_utf8(path: Path) -> bool:
    """Whether a file is text that is best read where it lies, with no copy in memory."""
    try:
        if not PIECE_BYTES < path.stat().st_size <= MAX_BYTES:
            return False
        with path.open("rb") as file:
            opening = file.peek()
            deque(codecs.iterdecode(iter(partial(file.read, MAX_LINE), b""), "utf-8"), 0)
    except (OSError, UnicodeError):
        return False
    return form_of(path, opening) == "text" and b"\0" not in opening


def _from_frame(frame: Any) -> Table:
    names = column_names(frame)
    if len(set(names)) < len(names):
        raise InputError("the data frame: has two columns of the same name. Rename one.")
    return Table.from_columns("the data frame", {name: frame[name] for name in names})


def _from_parquet(name: str, content: bytes) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    check_shape(name, file.metadata.num_rows, file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_bytes(name, sum(group.total_byte_size for group in groups), " when unpacked")
    return from_arrow(name, file.read())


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
        table = from_array(name, np.array(opened()[first : first + size]))
        yield replace(table, lines=table.lines + first), (first + size) / count


def _of_parquet(path: Path) -> Iterator[Piece]:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            check_shape(str(path), 1, columns := file.metadata.num_columns)
            done = 0
            for batch in file.iter_batches(_rows_at_once(columns)):
                table = from_arrow(str(path), pa.Table.from_batches([batch]))
                yield (
                    replace(table, lines=table.lines + done),
                    (done := done + len(table)) / file.metadata.num_rows,
                )
    except (pa.ArrowException, OSError) as error:
        raise damaged(path) from error


def _of_text(path: Path, options: TableOptions, known: FittedLayout) -> Iterator[Piece]:
    """Each piece is read under the lines that stand above the first row of data."""
    name, hints, notes = (
        str(path),
        hints_for(None, options, known),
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
        raise encoding_error(str(path), encoding, error) from error
