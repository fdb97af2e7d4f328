"""Files, arrays and data frames, each to a table."""

import io
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data.arrays import read_npy
from ncekit.data.tables.delimited import read_delimited
from ncekit.data.tables.grid import from_grid
from ncekit.data.tables.limits import check_bytes, check_shape, check_workbook
from ncekit.data.tables.table import Table
from ncekit.errors import InputError
from ncekit.settings.tables import DEFAULT_OPTIONS, TableOptions


def read_table(
    source: Any, required: str | None = None, options: TableOptions = DEFAULT_OPTIONS
) -> Table:
    return replace(_read(source, required, options.encoding or "utf-8"), options=options)


def _read(source: Any, required: str | None, encoding: str) -> Table:
    """Read CSV, TSV, xlsx, Parquet, .npy, an array or a data frame.

    `required` is a column that the header must have. It helps to find the header among text.
    """
    if hasattr(source, "columns"):
        return _from_frame(source)
    if not isinstance(source, str | os.PathLike):
        return _from_array("the array", source)
    if (path := Path(source)).suffix.lower() == ".npy":
        return _from_array(str(path), read_npy(path))
    content = read_bytes(path)
    if (reader := _BINARY.get(path.suffix.lower())) is None:
        if not (encoding == "utf-8" and content.isascii()):  # Skipping it saves a quarter.
            content = read_text(str(path), content, encoding).encode(errors="replace")
        table = read_delimited(str(path), content, required)
        pa.default_memory_pool().release_unused()
        return table
    try:
        return reader(str(path), content, required)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has several errors for a damaged file.
        raise InputError(
            f"{path}: isn't a whole {path.suffix} file of plain values. Save it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    try:
        check_bytes(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a table.") from error


def read_text(name: str, content: bytes, encoding: str | None) -> str:
    encoding = encoding or "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise undecodable(name, encoding, error) from error


def undecodable(name: str, encoding: str, cause: object) -> InputError:
    return InputError(
        f"{name}: can't be read as {encoding} ({cause}). Save it as UTF-8, or name its "
        "encoding, as in --encoding cp1252 or --encoding utf-16."
    )


def _from_array(name: str, source: Any) -> Table:
    try:
        array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    except ValueError as error:
        raise InputError(f"{name}: its rows must all have the same length.") from error
    if hasattr(source, "toarray") or array.dtype.kind == "c":
        what = "Complex" if array.dtype.kind == "c" else "Sparse"
        raise InputError(f"{name}: {what} data not supported. Give a dense array of real numbers.")
    if array.dtype.names:
        return _typed(name, {field: array[field] for field in array.dtype.names})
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
    return _typed(name, dict(enumerate(array.reshape(len(array), -1).T)), named=False)


def _from_frame(frame: Any) -> Table:
    names = list(getattr(frame, "column_names", frame.columns))
    if len(set(names)) < len(names):
        raise InputError("the data frame: has two columns of the same name. Rename one.")
    return _typed("the data frame", {name: frame[name] for name in names})


def _typed(name: str, columns: dict[Any, Any], named: bool = True) -> Table:
    arrays = [_arrow(values) for values in columns.values()]
    rows = np.arange(len(arrays[0]) if arrays else 0)
    return Table(name, [str(x).strip() for x in columns], arrays, rows + 1, named=named)


def _arrow(values: Any) -> Any:
    try:
        is_arrow = isinstance(values, pa.ChunkedArray)
        array = values if is_arrow else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types.
        return pa.array([None if value is None else str(value) for value in values], pa.string())
    if pa.types.is_timestamp(array.type) and array.type.tz:  # Windows has no database of zones.
        return array.cast(pa.timestamp(array.type.unit, "+00:00"))
    if pa.types.is_duration(array.type):
        return pa.array(np.asarray(array) / np.timedelta64(1, "s"))
    return array


def _spreadsheet(name: str, content: bytes, required: str | None) -> Table:
    import fastexcel

    check_workbook(name, content)
    book = fastexcel.read_excel(content)
    sheet = book.load_sheet(0, header_row=None, skip_rows=0, dtypes="string")
    return from_grid(name, zip(*sheet.to_arrow().to_pydict().values(), strict=True), required)


def _parquet(name: str, content: bytes, _: str | None) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    check_shape(name, file.metadata.num_rows, file.metadata.num_columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_bytes(name, sum(group.total_byte_size for group in groups), " when unpacked")
    (table := file.read()).validate(full=True)
    return _typed(name, dict(zip(table.column_names, table.columns, strict=True)))


_BINARY: dict[str, Callable[[str, bytes, str | None], Table]] = {
    ".xlsx": _spreadsheet,
    ".xls": _spreadsheet,
    ".ods": _spreadsheet,
    ".parquet": _parquet,
}
SUFFIXES = {".csv", ".tsv", ".npy", *_BINARY}
