"""Tables as people save them, read into columns of text that remember their rows."""

import csv
import datetime
import io
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ncekit.errors import InputError

MAX_BYTES = 256 << 20
SEPARATORS = ",;\t| "
MAX_TITLE_ROWS = 50
END = "\x03"
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "\\N"}
PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)")


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's number, as an editor or a spreadsheet shows it."""
    decimal_comma: bool = False
    """Whether the separator suggests that 1,234 is a little over one."""

    def has(self, column: str) -> bool:
        return _key(column) in map(_key, self.header)

    def text(self, column: str) -> list[str]:
        """A column, whatever its name's letter case. A missing value is ""."""
        found = [n for n, name in enumerate(self.header) if _key(name) == _key(column)]
        if not found:
            names = ", ".join(filter(None, self.header))
            raise InputError(f"{self.name}: has no column {column!r}. Choose from: {names}.")
        if len(found) > 1:
            raise InputError(f"{self.name}: has {len(found)} columns named {column!r}. Rename one.")
        return ["" if row[found[0]] in MISSING else row[found[0]] for row in self.rows]

    def numbers(self, column: str, clock: bool = False) -> list[float]:
        """A column as numbers, NaN where missing. With `clock`, 1:02.5 is 62.5."""
        cells = [_digits(cell) for cell in self.text(column)]
        commas = [row for row, cell in enumerate(cells) if "," in cell]
        decimal = any(not THOUSANDS.fullmatch(cells[row]) for row in commas)
        if commas and not decimal and not any("." in cell for cell in cells):
            decimal = self.decimal_comma
            if not decimal:
                problem = "may hold a decimal comma or a thousands mark. Use a decimal point alone."
                raise self.error(commas[0], column, problem)
        values = []
        for row, cell in enumerate(cells):
            if clock and (parts := CLOCK.fullmatch(cell)):
                hours, minutes, seconds = (float(x.replace(",", ".")) for x in parts.groups("0"))
                values.append(3600 * hours + 60 * minutes + seconds)
                continue
            if "," in cell:
                cell = cell.replace(".", "").replace(",", ".") if decimal else cell.replace(",", "")
            if cell and not (PLAIN.fullmatch(cell) and math.isfinite(float(cell))):
                expected = "a time. Write seconds, as in 62.5 or 1:02.5" if clock else "a number"
                raise self.error(row, column, f"isn't {expected}.")
            values.append(float(cell or "nan"))
        return values

    def error(self, row: int, column: str, problem: str) -> InputError:
        place = f"{self.name}, row {self.lines[row]}, column {column}"
        return InputError(f"{place}: {self.text(column)[row]!r} {problem}")

    def take(self, rows: Sequence[int]) -> "Table":
        kept, lines = [self.rows[row] for row in rows], [self.lines[row] for row in rows]
        return Table(self.name, self.header, kept, lines, self.decimal_comma)


def looks_numeric(cell: str) -> bool:
    """In any country's spelling."""
    digits = _digits(cell)
    plain = digits.replace(".", "").replace(",", ".") if "," in digits else digits
    return bool(PLAIN.fullmatch(plain) or THOUSANDS.fullmatch(digits))


def read_table(source: Any, required: str, encoding: str = "utf-8") -> Table:
    """Read CSV, TSV, xlsx, Parquet or a data frame. The header is the row that names `required`."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "columns"):
            raise InputError(
                f"Expected a table's path or a data frame, got {type(source).__name__}."
            )
        columns = {name: source[name] for name in source.columns}
        return _table("the data frame", _rows_of(columns), required)
    path = Path(source)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is over {MAX_BYTES >> 20} MB. Keep only the labelled rows.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a table.") from error
    if reader := _BINARY.get(path.suffix.lower()):
        try:
            rows = list(reader(content))
        except Exception as error:  # Each library has several errors for a damaged file.
            raise InputError(f"{path}: isn't a whole {path.suffix} file. Save it again.") from error
        return _table(str(path), rows, required)
    return _read_text(path, content, required, encoding)


def _read_text(path: Path, content: bytes, required: str, encoding: str) -> Table:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path}: can't be read as {encoding} ({error}). Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error

    def split(separator: str) -> Iterator[list[str]]:
        # A quote that is never closed would swallow the rest of the file, with this last line.
        lines = io.StringIO(f"{text}\n{END}", newline="")
        for line, row in enumerate(
            csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        ):
            if row == [END]:
                return
            if row and row[-1].endswith(END):
                raise InputError(
                    f"{path}, row {line}: a quote is never closed. Close or remove it."
                )
            yield row

    try:
        for separator in SEPARATORS:
            if any(_is_header(row, required) for row in islice(split(separator), MAX_TITLE_ROWS)):
                return _table(str(path), split(separator), required, separator == ";")
        return _table(str(path), split(","), required)
    except csv.Error as error:
        raise InputError(
            f"{path}: isn't a well-formed table ({error}). Check its quotes."
        ) from error


def _table(
    name: str, grid: Iterable[Sequence[Any]], required: str, decimal_comma: bool = False
) -> Table:
    cleaned = ((line, [_cell(value) for value in row]) for line, row in enumerate(grid, 1))
    filled = [(line, row) for line, row in cleaned if any(row)]
    top = next(
        (n for n, (_, row) in enumerate(filled[:MAX_TITLE_ROWS]) if _is_header(row, required)), None
    )
    if top is None:
        found = f"It begins: {', '.join(filled[0][1])[:100]}" if filled else "It is empty"
        raise InputError(
            f"{name}: needs a header with a column named {required!r} and another. {found}."
        )
    header = filled[top][1]
    table = Table(name, header, [], [], decimal_comma)
    for line, row in filled[top + 1 :]:
        if any(row[len(header) :]):
            raise InputError(
                f"{name}, row {line}: has {len(row)} cells, and the header has {len(header)}. "
                "Put quotes around a value that holds the separator."
            )
        if row != header:  # Files joined end to end repeat it.
            table.rows.append(row + [""] * (len(header) - len(row)))
            table.lines.append(line)
    return table


def _is_header(row: Sequence[str], required: str) -> bool:
    return required in map(_key, row) and sum(map(bool, row)) > 1


def _spreadsheet(content: bytes) -> Iterable[Sequence[Any]]:
    import fastexcel

    sheet = fastexcel.read_excel(content).load_sheet(
        0, header_row=None, skip_rows=0, dtypes="string"
    )
    return zip(*sheet.to_arrow().to_pydict().values(), strict=True)


def _parquet(content: bytes) -> Iterable[Sequence[Any]]:
    import pyarrow.parquet

    return _rows_of(pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pydict())


_BINARY: dict[str, Callable[[bytes], Iterable[Sequence[Any]]]] = {
    ".xlsx": _spreadsheet,
    ".xls": _spreadsheet,
    ".ods": _spreadsheet,
    ".parquet": _parquet,
}


def _rows_of(columns: dict[Any, Any]) -> Iterable[Sequence[Any]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def _cell(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return "" if value is None or str(value) == "<NA>" else str(value).strip()


def _key(name: str) -> str:
    return name.strip().casefold()


def _digits(cell: str) -> str:
    """Without the marks that group digits in some countries, and with a plain minus."""
    return re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell).replace("−", "-")  # noqa: RUF001
