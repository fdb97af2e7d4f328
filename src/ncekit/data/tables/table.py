"""Columns that remember their rows, read as text or as numbers on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ncekit.data.recordings import Numbers
from ncekit.data.tables import cells
from ncekit.errors import InputError
from ncekit.settings.tables import DEFAULT_OPTIONS, TableOptions


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    columns: list[Any]
    """Arrow arrays: mostly of text from a file that people edit, and else of their own types."""
    lines: NDArray[np.int64]
    """Each row's number, as an editor or a spreadsheet shows it."""
    decimal_comma: bool = False
    """Whether the rest of the file suggests that 1,234 is a little over one."""
    named: bool = True
    """False if there was no header, so that the columns are called 0, 1, 2, ..."""
    files: NDArray[np.str_] | None = None
    """Each row's, in a table that joins several."""
    options: TableOptions = DEFAULT_OPTIONS
    _read: dict[tuple[int, bool], Numbers] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_numbers(cls, name: str, rows: Numbers) -> "Table":
        header, lines = list(map(str, range(rows.shape[1]))), np.arange(len(rows)) + 1
        return cls(
            name, header, [pa.array(x, from_pandas=True) for x in rows.T], lines, named=False
        )

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, column: str) -> bool:
        return cells.key(column) in self._places

    def find(self, column: str) -> int:
        """A column's place, by its exact name or else whatever the letter case."""
        places = self._places.get(cells.key(column), [])
        found = [n for n in places if self.header[n] == column] or places
        if not found:
            names = ", ".join(filter(None, self.header))
            raise InputError(f"{self.name}: has no column {column!r}. Choose from: {names}.")
        if len(found) > 1:
            raise InputError(f"{self.name}: has {len(found)} columns named {column!r}. Rename one.")
        return found[0]

    def cells(self, column: str) -> list[str]:
        """The column's text as it was written. Only an empty cell is ""."""
        values = self.columns[self.find(column)].to_pylist()
        return ["" if value is None else str(value).strip() for value in values]

    def text(self, column: str) -> list[str]:
        """The column's text, with "" for NA, null and the like."""
        return ["" if text in cells.MISSING else text for text in self.cells(column)]

    def names(self, columns: Sequence[str]) -> list[str]:
        """Each row's values as one name, the same whether a number was stored as 3 or as 3.0."""
        rows = zip(*map(self.text, columns), strict=True)
        return ["/".join(cell.removesuffix(".0") for cell in row) for row in rows]

    def numbers(self, column: str, clock: bool = False) -> Numbers:
        """NaN where missing. With `clock`, 1:02.5 is 62.5."""
        if (key := (self.find(column), clock)) in self._read:
            return self._read[key]
        values = self._plain(self.columns[key[0]])
        if values is None:
            values = self._spelled(column, clock)
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise self.error(row, column, "isn't finite. Correct it, or leave it empty.")
        return self._read.setdefault(key, values)

    def as_text(self, column: str) -> "Table":
        columns = list(self.columns)
        columns[self.find(column)] = columns[self.find(column)].cast(pa.string())
        return replace(self, columns=columns)

    def error(self, row: int, column: str, problem: str) -> InputError:
        name = self.name if self.files is None else self.files[row]
        place = f"{name}, row {self.lines[row]}, column {column}"
        return InputError(f"{place}: {self.text(column)[row][:100]!r} {problem}")

    def take(self, rows: Sequence[int] | NDArray[np.int64]) -> "Table":
        rows = np.asarray(rows, np.int64)
        columns, files = [x.take(rows) for x in self.columns], self.files
        files = files if files is None else files[rows]
        return replace(self, columns=columns, lines=self.lines[rows], files=files)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            places.setdefault(cells.key(name), []).append(place)
        return places

    def _plain(self, values: Any) -> Numbers | None:
        """The quick way, for typed columns and for text that needs no thought."""
        if pa.types.is_temporal(values.type):
            return None
        if self.decimal_comma and pa.types.is_string(values.type):
            if pc.any(pc.match_substring(values, ".")).as_py():
                return None
            values = pc.replace_substring(values, ",", ".")
        try:
            return np.asarray(values.cast(pa.float64(), safe=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None

    def _spelled(self, column: str, clock: bool) -> Numbers:
        texts = self.text(column)
        distinct = {
            x: "" if cells.is_blank(x) else cells.digits(x) or x for x in dict.fromkeys(texts)
        }
        commas = [text for text, cell in distinct.items() if "," in cell]
        decimal = any(not cells.THOUSANDS.fullmatch(distinct[text]) for text in commas)
        if commas and not decimal and not any("." in cell for cell in distinct.values()):
            if not self.decimal_comma:
                problem = "may hold a decimal comma or a thousands mark. Use a decimal point alone."
                raise self.error(texts.index(commas[0]), column, problem)
            decimal = True
        points = [text for text, cell in distinct.items() if "." in cell and "," not in cell]
        grouped = points and all(cells.POINTED.fullmatch(distinct[text]) for text in points)
        if grouped and (decimal or self.decimal_comma):
            if len(points) == sum(map(bool, distinct.values())):
                problem = "may hold a decimal point or a thousands mark. Remove thousands marks."
                raise self.error(texts.index(points[0]), column, problem)
            distinct |= {text: distinct[text].replace(".", "") for text in points}
        values = {}
        for text, cell in distinct.items():
            if clock and (parts := cells.CLOCK.fullmatch(cell)):
                hours, minutes, seconds = (float(x.replace(",", ".")) for x in parts.groups("0"))
                values[text] = 3600 * hours + 60 * minutes + seconds
            elif not cell or cells.PLAIN.fullmatch(cell := cells.with_point(cell, decimal)):
                values[text] = float(cell or "nan")
            else:
                problem = "a number. Correct it, or leave it empty"
                if clock:
                    problem = "a time. Write seconds, as in 62.5 or 1:02.5"
                raise self.error(texts.index(text), column, f"isn't {problem}.")
        return np.array([values[text] for text in texts], np.float64)
