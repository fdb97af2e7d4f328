"""Tables in text: finding the separator, splitting by it, and judging the doubtful rows."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ncekit.data.tables import cells
from ncekit.data.tables.cells import Row, kind
from ncekit.data.tables.header import (
    HEAD,
    SAMPLE,
    HeaderHints,
    Preamble,
    find_header,
    is_empty,
    names_an_item,
    names_any,
)
from ncekit.data.tables.table import MAX_LINE, UNNAMED, Table, check_shape, to_texts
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
# In order of preference. The last one is in no text, and so gives a single column.
SEPARATORS, NONE = "\t;|, ", "\x1f"
END = "\x03"
COLUMN_BYTES = 1 << 12
"""What a block of a wide file holds of each column."""
MARKERS = {"#", "##", "%", "//", "!"}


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
    lines: Any = np.arange(first, first + count, dtype=np.int32)
    table = Table(name, names, columns, lines, named=top.header is not None)
    if gone:
        table = table.take(np.delete(np.arange(count), gone))
    return replace(table, units=top.units, notes={x: y for x, y in notes.items() if y})


def empty_rows(columns: Sequence[Any]) -> Any:
    """Return whether each row is null in all the columns."""
    if not all(column.null_count for column in columns):
        return np.zeros(len(columns[0]), bool)
    return np.all([np.asarray(column.is_null()) for column in columns], 0)


def read_delimited(name: str, utf8: bytes | Path, wanted: HeaderHints, skipped: int = 0) -> Table:
    """Read a table from delimited text, and find its separator, header and decimal mark.

    `utf8` is the text, or a file that holds it, which is then not loaded unless it is ragged.
    So many rows of the file may have been `skipped` between the header and the first of these.
    """
    with _open_text(utf8) as file:
        lines = list(islice(file, HEAD + (wanted.row or 0)))
    if max(map(len, lines), default=0) > MAX_LINE:
        raise InputError(
            f"{name}: has a line of over {MAX_LINE:,} characters. Give a table of rows."
        )
    try:
        separator = find_separator(lines, wanted.required)
        head = list(_csv_rows(lines, separator))
        top = find_header(name, head, wanted, spaced=separator == " ")
        comma = _uses_comma(head[len(top.rows) :][:SAMPLE], separator)
        is_long = len(head) > 5 * SAMPLE and len(head) == len(lines)
        if is_long and (columns := _arrow_read(utf8, separator, top, lines, bool(wanted.required))):
            table = from_columns(name, top, columns, {}, False, skipped)
        else:
            with _open_text(utf8) as file:
                text = file.read()
            rows = list(islice(_parse_rows(name, text, separator), len(top.rows), None))
            cut = bool(top.profile.typed) and is_long and not text.endswith(("\n", "\r"))
            table = from_rows(name, top, rows, cut, skipped)
    except csv.Error as error:
        raise InputError(
            f"{name}: isn't a well-formed table ({error}). Check its quotes, or save it as Parquet."
        ) from error
    # Where semicolons part the cells, a point may well group thousands.
    unclear = [x for row in top.profile.sample for x in row if "." in x and cells.is_unclear(x)]
    if unclear and comma is None and separator == ";":
        table.notes[f"read the point in numbers such as {unclear[0]} as a decimal point"] = []
    return replace(table, decimal_comma=comma)


def find_separator(lines: Sequence[str], required: Sequence[str] = ()) -> str:
    """Find the separator that shows a required name, or else splits the rows most evenly."""
    lines = [line for line in lines if line.strip()]
    for separator in SEPARATORS if required else "":
        rows = _try_csv(lines[: len(lines) // 2 + SAMPLE], separator)
        names = (row for row in rows if len(row) > 1 and names_any(row, required))
        if not _is_alone(lines, required) and any(separator != " " or _is_header(x) for x in names):
            return separator
    if required and _is_alone(lines, required):
        return NONE
    lines = [line for line in lines if not line.startswith("# ")] or lines
    later = lines[len(lines) // 2 :][-SAMPLE:]
    above = lines[: len(lines) - len(later)]
    if _is_one_column(above, later):
        return NONE

    def score(separator: str) -> float:
        rows = _try_csv(later, separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if 2 * widths.total() <= len(rows):
            return 0
        width, count = widths.most_common(1)[0]
        texts = [cell for row in rows[-SAMPLE // 2 :] for cell in row[:50]]
        values = sum(len(x) for x in texts if kind(x) != "word") / max(1, sum(map(len, texts)))
        headed = any(len(x) == width and _is_header(x) for x in _try_csv(above[:SAMPLE], separator))
        # Prose splits at its spaces too, so they must give values to count as much.
        return (count / len(rows) + 0.3 * headed) / (2 if separator == " " else 1) + 2 * values**2

    return max(NONE + SEPARATORS, key=score)


def _open_text(utf8: bytes | Path) -> io.TextIOWrapper:
    file = io.BytesIO(utf8) if isinstance(utf8, bytes) else utf8.open("rb")
    return io.TextIOWrapper(file, "utf-8-sig", newline="")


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


def _is_header(row: Row) -> bool:
    return all(kind(cell) in ("word", "blank") for cell in row[:50])


def _is_alone(lines: Sequence[str], required: Sequence[str]) -> bool:
    """Whether the first line is a required name and nothing else."""
    return any(names_any(row, required) for row in _try_csv(lines[:1], NONE))


def _is_one_column(above: Sequence[str], later: Sequence[str]) -> bool:
    """Whether each line is one value under one name, so that a comma in it is a decimal mark."""
    texts = [row[0] for row in _try_csv(later, NONE)]
    inner = {"number": " ", "moment": ",", "word": ""}  # What would make it several cells.
    several = sum(kind(x) in inner and inner[kind(x)] in x for x in texts)
    if 10 * several > len(texts):
        return False
    tops = list(takewhile(lambda line: kind(line.strip().strip('"')) != "number", above))
    names = [line for line in tops if not is_empty([line.strip()])]
    return bool(names) and "," not in names[-1]


def _uses_comma(sample: list[Row], separator: str) -> bool | None:
    counts = Counter(cells.normalise_number(x) if "," in x else x for row in sample for x in row)
    if (comma := cells.uses_comma(counts)) is not None or separator != ";":
        return comma
    # Semicolons go with decimal commas, unless nearly all the numbers have points.
    points, commas = (
        sum(n for x, n in counts.items() if mark in x and kind(x) == "number") for mark in ".,"
    )
    return True if points <= commas * cells.UNCLEAR_FOR_EACH / 2 else None


def _try_csv(lines: Sequence[str], separator: str) -> list[Row]:
    """Split lines, or return none: with a wrong separator, a line may be too long for a cell."""
    try:
        return list(_csv_rows(lines, separator))
    except csv.Error:
        return []


def _csv_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        if separator == " " and len(row) > 1 and row[0] in MARKERS:
            row[:2] = [f"# {row[1]}"]
        yield list(map(str.strip, row))


def _parse_rows(name: str, text: str, separator: str) -> Iterator[Row]:
    """Split a whole text into rows, and refuse a quote that is never closed."""
    # A quote that is never closed would swallow the rest of the file, with this last line.
    for line, row in enumerate(_csv_rows(io.StringIO(f"{text}\n{END}", newline=""), separator), 1):
        if row == [END]:
            return
        if row and row[-1].endswith(END):
            raise InputError(f"{name}, row {line}: a quote is never closed. Close it.")
        yield row


def _arrow_read(
    utf8: bytes | Path, separator: str, top: Preamble, head: list[str], as_text: bool
) -> list[Any] | None:
    """Split a long file with Arrow, which is quicker and leaner. Return None if it is ragged."""
    loose = any(f"{separator} " in line for line in head[len(top.rows) :])
    if loose or separator in (" ", NONE):
        return None
    # Measurements are never held as text, which would double their memory.
    for measured in dict.fromkeys([() if as_text else _measurement_columns(top), ()]):
        try:
            columns = _arrow_columns(utf8, separator, top, measured)
        except pa.ArrowInvalid:
            continue
        # A row of NA keeps its place and an empty one doesn't, and only text tells them apart.
        if not (measured and empty_rows(columns).any()):
            return None if "\n" in str(columns[-1][-1]) else columns  # A quote may be open.
    return None


def _arrow_columns(
    utf8: bytes | Path, separator: str, top: Preamble, measured: Sequence[int]
) -> list[Any]:
    """Read a block at a time. Each column of numbers grows in one piece, which NumPy can share."""
    types = {str(n): pa.float64() if n in measured else pa.string() for n in range(len(top.names))}
    numbers, texts = {n: bytearray() for n in measured}, defaultdict[int, list[Any]](list)
    block = max(MAX_LINE, COLUMN_BYTES * len(types))
    with pyarrow.csv.open_csv(
        pa.BufferReader(utf8) if isinstance(utf8, bytes) else pa.OSFile(str(utf8)),
        pyarrow.csv.ReadOptions(
            column_names=list(types), skip_rows=len(top.rows), block_size=block
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=types, null_values=sorted(cells.MISSING), check_utf8=False
        ),
    ) as batches:
        for batch in batches:
            for n, part in enumerate(batch.columns):
                if n in numbers:
                    numbers[n] += np.asarray(part).data
                elif pc.any(blank := pc.equal(part, "")).as_py():
                    texts[n].append(pc.if_else(blank, None, part))
                else:
                    texts[n].append(part)
    pa.default_memory_pool().release_unused()
    columns = {n: pa.array(np.frombuffer(x), from_pandas=True) for n, x in numbers.items()}
    columns |= {n: pa.chunked_array(x) for n, x in texts.items()}
    return [columns[n] for n in range(len(types))]


def _measurement_columns(top: Preamble) -> tuple[int, ...]:
    """Find the named columns of plain decimals that seldom repeat, and so aren't labels."""
    header = [] if top.header is None else top.rows[top.header]
    if any(kind(name) == "number" for name in header):  # It may be repeated further down.
        return ()
    profile = top.profile
    plain = {
        n: {x for x in profile.column(n) if "." in x and "," not in x and kind(x) == "number"}
        for n in profile.typed
    }
    return tuple(n for n, found in plain.items() if 2 * len(found) > len(profile.sample))
