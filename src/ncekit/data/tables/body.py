"""From the rows under a header to a table, with an account of each row that isn't data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncekit.data.tables import cells
from ncekit.data.tables.cells import Row
from ncekit.data.tables.header import Preamble, names_an_item
from ncekit.data.tables.limits import check_shape
from ncekit.data.tables.profile import is_empty
from ncekit.data.tables.table import UNNAMED, Table, to_texts
from ncekit.errors import InputError

MAX_FOOTER = 100
TOTALS = {"total", "totals", "grand total", "sum"}
# The notes on rows that aren't plain data. {} stands for the rows.
ABOVE, UNDER = "passed over {} above the data", "passed over {} under the header"
EMPTY, COMMENTS = "left out {} as empty", "left out {} as a comment"
REPEATS, FOOTER = "left out {} as a repeat of the header", "left out {} as totals or a footer"
SHORT, CUT = "took the last cells of {} as missing", "left out {} as cut short"
MESSAGES = "left out {} as a line of text"
HASHES = "kept {} as data, despite the # at the start"


def from_rows(
    name: str, top: Preamble, rows: Sequence[Row], cut: bool = False, skipped: int = 0
) -> Table:
    """Make a table from rows of any lengths. With `cut`, the file ended within the last."""
    check_shape(name, sum(map(any, rows)), width := len(top.names))
    ragged = {n: row for n, row in enumerate(rows) if len(row) != width}
    columns = [
        pa.array([row[n] or None if n < len(row) else None for row in rows], pa.string())
        for n in range(width)
    ]
    return from_columns(name, top, columns, ragged, cut, skipped)


def from_columns(
    name: str,
    top: Preamble,
    columns: list[Any],
    ragged: Mapping[int, Row],
    cut: bool = False,
    skipped: int = 0,
) -> Table:
    """Make a table from columns, and leave out and note the rows that aren't data.

    Only the few rows that may not be data are looked at one by one. `ragged` has the rows that
    aren't as wide as the header.
    """
    count, first = len(columns[0]), len(top.rows) + 1 + skipped
    numbers = np.union1d(_suspect_rows(top, columns), [*ragged, *range(count)[-MAX_FOOTER:]])
    numbers = numbers.astype(np.int64)
    texts = (_texts_at(column, numbers) for column in columns)
    found = map(list, zip(*texts, strict=True))
    rows = dict(zip(numbers.tolist(), found, strict=True)) | dict(ragged)

    repeated = {tuple(row) for row in top.rows if any(row) and not top.profile.is_data(row)}
    repeated |= {tuple(top.rows[top.header])} if top.header is not None else set()
    end, lists_paths = _footer_start(top, rows, count), cells.key(top.names[0]) == "path"
    notes, gone = defaultdict(list, _notes_above(top)), []
    for number, row in rows.items():
        if is_empty(row):
            reason = EMPTY if number < end else ""
        elif tuple(row) in repeated and len(top.names) > 1:
            reason = REPEATS
        elif top.profile.is_comment(row) or (lists_paths and row[0][:2] == "# "):
            reason = COMMENTS
        elif number >= end:
            reason = FOOTER
        elif _is_message(top, row):
            reason = MESSAGES
        elif cut and number == count - 1 and len(row) < top.profile.width:
            reason = CUT
        else:
            for note in _notes_on_row(name, top, first + number, row):
                notes[note].append(first + number)
            continue
        gone.append(number)
        notes[reason] += [first + number] * bool(reason)

    names = [
        x or f"{UNNAMED}{n}" * (column.null_count < count)
        for n, (x, column) in enumerate(zip(top.names, columns, strict=True))
    ]
    table = Table(
        name, names, columns, np.arange(first, first + count), named=top.header is not None
    )
    if gone:
        table = table.take(np.delete(np.arange(count), gone))
    return replace(table, units=top.units, notes={x: y for x, y in notes.items() if y})


def _texts_at(column: Any, numbers: Any) -> list[str]:
    """Return these rows' cells. Only their stretch is copied, which is usually the last few."""
    first = int(numbers.min(initial=len(column)))
    return to_texts(column[first:].take(numbers - first).cast(pa.string()))


def _suspect_rows(top: Preamble, columns: list[Any]) -> Any:
    """Find the rows that hold no values, or begin like a comment, a rule or a row of the top."""
    openings = defaultdict(set)
    for row in filter(any, top.rows):
        place = next(n for n, cell in enumerate(row) if cell)
        openings[place].add(row[place])
    marks = [
        pc.is_in(column, pa.array(openings[place], pa.string()))
        for place, column in enumerate(columns)
        if place in openings and pa.types.is_string(column.type)
    ]
    if pa.types.is_string(columns[0].type):
        marks += [pc.starts_with(columns[0], x).fill_null(False) for x in ("#", "---", "===")]
        if len(columns) > 1 and 0 in top.profile.typed:
            marks.append(empty_rows(columns[1:]))
    return np.flatnonzero(np.any([*map(np.asarray, marks), empty_rows(columns)], 0))


def empty_rows(columns: Sequence[Any]) -> Any:
    """Return whether each row is null in all the columns."""
    if not all(column.null_count for column in columns):
        return np.zeros(len(columns[0]), bool)
    return np.all([np.asarray(column.is_null()) for column in columns], 0)


def _footer_start(top: Preamble, rows: Mapping[int, Row], count: int) -> int:
    """Find where the footer begins: at totals, a line of text, or a gap before a summary."""
    profile, end = top.profile, count
    for number in reversed(range(count)[-MAX_FOOTER:]):
        row = rows[number]
        opening = cells.key(next(filter(None, row), "")).rstrip(":")
        # A word stands where the body has its clock or a number, as in "Mean" or "End of data".
        titled = 0 in profile.typed and bool(row) and cells.kind(row[0]) == "word"
        has_values = profile.tally(row).values > 0
        total = opening in TOTALS and has_values and profile.column(0).count(row[0]) < 2
        total = total and not names_an_item(top.names, row)
        if is_empty(row) or total or _is_message(top, row):
            end = number
        elif not profile.typed or (has_values and not (titled and opening[0].isalpha())):
            break
    return end


def _is_message(top: Preamble, row: Row) -> bool:
    """Whether words stand alone where the body has its clock or a number, as in "Battery low"."""
    alone = len(top.names) > 1 and not any(row[1:])
    return alone and 0 in top.profile.typed and bool(row) and cells.kind(row[0]) == "word"


def _notes_above(top: Preamble) -> dict[str, list[int]]:
    filled = [n for n, row in enumerate(top.rows) if not is_empty(row) and n != top.header]
    under = [n for n in filled if top.header is not None and n > top.header]
    return {ABOVE: [n + 1 for n in filled if n not in under], UNDER: [n + 1 for n in under]}


def _notes_on_row(name: str, top: Preamble, line: int, row: Row) -> Iterable[str]:
    """Yield the notes on a row that is kept, or fail if it has too many cells."""
    if any(row[len(top.names) :]):
        raise InputError(
            f"{name}, row {line}: has {len(row)} cells, and the header has {len(top.names)}. Name "
            "every column, and put quotes around a value that holds the separator. If another row "
            "is the header, give it as --header-row N."
        )
    if len(row) < min(len(top.names), top.profile.width):
        yield SHORT
    if row[0] == "#" or row[0].startswith("# "):
        yield HASHES
