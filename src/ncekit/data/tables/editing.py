"""Changing some rows of a delimited table, and leaving all else as it was written."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ncekit.data.tables import Table, cells
from ncekit.data.tables.delimited import NONE, find_separator
from ncekit.data.tables.header import HEAD, names_any

BOM = "\ufeff"


@dataclass(eq=False)
class Record:
    """A row as it is written, with its line end."""

    text: str


class EditableTable:
    """The text of a table that has been read as `table`, in which `key` names a column.

    If that is its only column, `separator` comes before any that are added.
    """

    def __init__(self, text: str, table: Table, key: str, separator: str) -> None:
        self._usual_separator = separator
        self._bom, text = BOM * text.startswith(BOM), text.removeprefix(BOM)
        lines = list(io.StringIO(text, newline=""))
        self._newline = next(iter(re.findall(r"\r\n|\r|\n", lines[0])), "\n")
        self.separator = find_separator(lines[:HEAD], [key])
        self._records = list(self._split(lines))
        self.rows = [self._records[line - 1] for line in table.lines.tolist()]
        """The records that are data."""
        above = self._records[: int(table.lines[0]) - 1] if len(table) else self._records
        given = (table.options.header_row or 1) - 1
        self._header = next(x for x in above[given:] if names_any(self._cells(x), [key]))
        if table.index and cells.key(self._cells(self._header)[0]):  # R gives row names no name.
            self._header.text = f'""{self.separator}{self._header.text}'
        self._names = list(map(cells.key, self._cells(self._header)))

    def text(self) -> str:
        return self._bom + "".join([record.text for record in self._records])

    def has(self, column: str) -> bool:
        return cells.key(column) in self._names

    def get(self, row: Record, column: str) -> str:
        return dict(zip(self._names, self._cells(row), strict=False)).get(cells.key(column), "")

    def set(self, row: Record, values: Mapping[str, str]) -> None:
        """Write these cells of a row. A column that the table lacks is added, if it has a value."""
        for name in [name for name, value in values.items() if value and not self.has(name)]:
            self.add_column(name)
        written = self._cells(row)
        written += [""] * (len(self._names) - len(written))
        for name in filter(self.has, values):
            written[self._names.index(cells.key(name))] = values[name]
        row.text = self._line(written)

    def append(self, values: Mapping[str, str]) -> Record:
        """Add a row under the last one of data, and so above any footer."""
        last, row = self.rows[-1] if self.rows else self._header, Record("")
        last.text += "" if last.text.endswith(("\r", "\n")) else self._newline
        place = next(n for n in reversed(range(len(self._records))) if self._records[n] is last)
        self._records.insert(place + 1, row)
        self.rows.append(row)
        self.set(row, values)
        return row

    def remove(self, row: Record) -> None:
        self._records.remove(row)
        self.rows.remove(row)

    def add_column(self, name: str) -> None:
        rows = {row: self._cells(row) for row in [self._header, *self.rows]}
        width, is_single = max(map(len, rows.values())), self.separator == NONE
        self.separator = self._usual_separator if is_single else self.separator
        for row, written in rows.items():
            kept = self._line(written) if is_single else row.text
            added = self._line(["", *[""] * (width - len(written)), name * (row is self._header)])
            row.text = kept.rstrip("\r\n") + added.removeprefix('""')
        self._names = list(map(cells.key, self._cells(self._header)))

    def _split(self, lines: list[str]) -> Iterator[Record]:
        """Join the lines of each row, which has several if a cell holds line breaks."""
        reader, done = self._reader(lines), 0
        for _ in reader:
            yield Record("".join(lines[done : reader.line_num]))
            done = reader.line_num

    def _cells(self, row: Record) -> list[str]:
        return next(self._reader(io.StringIO(row.text, newline="")), [])

    def _reader(self, lines: Iterable[str]) -> Any:
        if self.separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def _line(self, written: list[str]) -> str:
        quoting: Any = csv.QUOTE_ALL if self.separator == " " else csv.QUOTE_MINIMAL
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator, quoting=quoting).writerow(written)
        return line.getvalue().removesuffix("\r\n") + self._newline
