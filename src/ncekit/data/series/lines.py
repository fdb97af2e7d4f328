"""A log that arrives line by line, with whatever a live feed holds besides its rows."""

import csv
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncekit.data.recordings import Ints, Numbers
from ncekit.data.series import clock
from ncekit.data.series.indexing import MAX_VALUE
from ncekit.data.series.roles import Roles
from ncekit.data.spelling import short_list
from ncekit.data.tables import Table, cells, numeric
from ncekit.data.tables.cells import Row
from ncekit.data.tables.delimited import NONE, SEPARATORS
from ncekit.errors import InputError, warn
from ncekit.settings.tables import TableOptions

NAME, CONTEXT, WARNED = "the input", 8, 10
"""What messages call it, the earlier rows that help to read a clock, and the bad lines to name."""


class Rows(NamedTuple):
    numbers: Ints
    """Among the data rows so far, from 0."""
    recordings: list[str | None]
    times: Numbers | None
    dated: bool
    values: Numbers


class LineReader:
    """Until a header comes, rows are taken to have the columns of the log that was fitted."""

    def __init__(self, roles: Roles, header: Sequence[str], options: TableOptions) -> None:
        self._roles, self._options, self._fitted = roles, options, list(header)
        self._header: list[str] = []
        self._separator, self._context = "", list[tuple[int, Row]]()
        self._lines = self.rows = self.skipped = 0
        self._last = math.nan

    def push(self, lines: Sequence[str]) -> Iterator[Rows]:
        waiting: list[tuple[int, Row]] = []
        for line in lines:
            self._lines += 1
            if not (line := line.strip("\ufeff\r\n")).strip(" \t,;|"):
                continue
            row = _split(line, self._separator) if self._header else []
            if row != self._header and len(row) == len(self._header) and self._has_values(row):
                waiting.append((self._lines, row))
                continue
            yield from self._read(waiting)
            waiting = [(self._lines, row)] if (row := self._lay_out(line)) else []
        yield from self._read(waiting)

    def _has_values(self, row: Row) -> bool:
        return any(cell[:1].isdecimal() or cells.kind(cell) in ("number", "moment") for cell in row)

    def _lay_out(self, line: str) -> Row:
        """Take a line for a header, or for the first row, which is returned, or else skip it."""
        roles = self._roles
        rows = {separator: _split(line, separator) for separator in SEPARATORS + NONE}
        channels = {*map(cells.key, roles.channels)} if not roles.unnamed else set()
        for separator, row in rows.items():
            is_header = bool(channels & {*map(cells.key, row)})
            if roles.unnamed and len(row) == roles.unnamed and not self._has_values(row):
                return []
            if is_header and (len(row) > 1 or separator == NONE):
                self._begin(row, separator)
                return []
        known = [self._fitted, [*roles.time, *roles.channels], roles.channels]
        known = [list(map(str, range(roles.unnamed)))] if roles.unnamed else known
        for header in () if self._header else known:
            for separator, row in rows.items():
                is_row = len(row) == len(header) and (len(row) > 1 or separator == NONE)
                if is_row and self._has_values(row):
                    self._begin(header, separator)
                    return row
        self._skip(f"{NAME}, line {self._lines}: {line[:60]!r} is no row of the model's columns.")
        return []

    def _begin(self, header: list[str], separator: str) -> None:
        if (header, separator) == (self._header, self._separator):
            return
        self._header, self._separator, self._context = header, separator, []
        present = {*map(cells.key, header)}
        if lacking := [x for x in self._roles.channels if cells.key(x) not in present]:
            warn(f"{NAME}: has no column {short_list(lacking)}. The other channels are watched.")

    def _read(self, rows: list[tuple[int, Row]]) -> Iterator[Rows]:
        """Halve the rows until any bad one is alone."""
        if not rows:
            return
        try:
            found = self._parse(rows)
        except InputError as error:
            if "--date-order" in str(error):
                raise
            if len(rows) == 1:
                self._skip(str(error))
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
                yield from self._read(half)
            return
        self._context, self.rows = (self._context + rows)[-CONTEXT:], self.rows + len(rows)
        yield found

    def _parse(self, new: list[tuple[int, Row]]) -> Rows:
        lines, rows = zip(*self._context, *new, strict=True)
        roles, known, comma = self._roles, len(self._context), self._separator == ";"
        comma = comma and any("," in cell for row in rows for cell in row)
        columns = [
            pa.array([x or None for x in column], pa.string()) for column in zip(*rows, strict=True)
        ]
        table = Table(
            NAME, self._header, columns, np.array(lines), comma or None, options=self._options
        )
        values = np.full((len(rows), len(roles.channels)), math.nan)
        present = [table.has(name) for name in roles.channels]
        values[:, present] = numeric.matrix(table, list(filter(table.has, roles.channels)))
        if (np.abs(values) > MAX_VALUE).any():
            raise InputError(f"{NAME}, line {lines[-1]}: has a value that is huge.")
        owners = list(filter(table.has, roles.recording))
        names: list[str | None] = [*table.names(owners)] if owners else [None] * len(rows)
        times, dated = None, False
        if roles.time and all(map(table.has, roles.time)):
            moments = clock.read(table, roles.time, roles.time_unit, roles.date_order)
            times, dated = moments.seconds[known:], moments.dated
            if np.isnan(times).any():
                raise InputError(f"{NAME}, line {lines[-1]}: has no time.")
            if known and not dated:  # A time of day has run on over any midnights so far.
                times = times + round((self._last - moments.seconds[known - 1]) / 3600) * 3600
            self._last = times[-1]
        return Rows(self.rows + np.arange(len(new)), names[known:], times, dated, values[known:])

    def _skip(self, cause: str) -> None:
        self.skipped += 1
        if self.skipped <= WARNED or math.log10(self.skipped).is_integer():
            warn(
                f"Skipped {cause}"
                + f" That makes {self.skipped:,} lines." * (self.skipped >= WARNED)
            )


def _split(line: str, separator: str) -> Row:
    if separator == " ":
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    except csv.Error:
        return []
