"""Marks as Audacity's label tracks, and as Raven's and BirdNET's selection tables."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data.labels import stretches
from ncekit.data.labels.stretches import TimeColumns
from ncekit.data.labels.table import NO_CALL, LabelRequest
from ncekit.data.tables import Table, cells
from ncekit.errors import InputError
from ncekit.outputs.tables import unescape_formula

Band = tuple[float, float]
"""The lowest and the highest frequency, in Hz."""
COLUMNS = ["start", "end", "low", "high"]
LINE_END = re.compile(r"\r\n?|\n")
# A spreadsheet saves a track with semicolons or commas, and people who type one use spaces.
SEPARATORS = {
    "\t": re.compile(r"\s*\S[^\t]*\t\s*\S|\S+\t"),
    ";": re.compile(r'[^\s;,]*(,\d\w*"?)?\s*;'),
    ",": re.compile(r'("[^"]*"|[^\s,]*)\s*,\s*("[^"]*"|[^\s,]*)\s*,|[^\s,]*\.\d*,'),
}
BEGIN, END, OFFSET = "Begin Time (s)", "End Time (s)", "File Offset (s)"
LOW, HIGH, PATH, FILE = "Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "Begin File"
HEADER = ["Selection", "View", "Channel", BEGIN, END, LOW, HIGH, FILE, PATH, OFFSET]
FILES = (PATH, FILE, "File", "filepath", "filename", "IN FILE")
# Where a table has no column of the name asked for, "label" means one of these.
USUAL = ("Annotation", "Species", "Common Name", "common_name", "Class", "Type", "Tags")
MEASUREMENT = re.compile(r"^(begin|end|pfc) |\btime\b|\)$|^(confidence|score|probability)$")


@dataclass(frozen=True)
class MarkedSpan:
    """One labelled time span of a recording, in seconds, with its frequency band in Hz."""

    line: int
    start: float
    end: float
    label: str
    low: float = math.nan
    high: float = math.nan
    recording: str = ""
    """The sound file as the annotation names it, or "" if the annotation's own name does."""
    group: str = ""
    split: str = ""


@dataclass(frozen=True)
class Annotation:
    """The contents of one annotation file."""

    marks: list[MarkedSpan]
    checked: list[str] = field(default_factory=list)
    """The recordings that it says hold nothing, named as in `MarkedSpan.recording`."""
    notes: list[str] = field(default_factory=list)
    """What was passed over or assumed, one entry each time. Equal ones are reported together."""

    @property
    def recordings(self) -> list[str]:
        """Every recording that the file names, whether or not it has marks."""
        return sorted({*self.checked, *(mark.recording for mark in self.marks)})


def quoted(label: str) -> str:
    """Quote a label that begins with a quote, which would be read back as a spreadsheet's."""
    return '"' + label.replace('"', '""') + '"' if label.startswith('"') else label


def read_audacity(name: str, text: str) -> Annotation | None:
    """Parse a label track. Return None if the text has lines, and none of them is a mark.

    A line that begins with a backslash has the frequencies of the label above, with −1 for none.
    """
    rows: dict[int, list[str]] = {}
    notes, faults = [], []
    for number, line in enumerate(LINE_END.split(text), 1):
        separator = next((x for x, start in SEPARATORS.items() if start.match(line)), " ")
        first, second, *rest = parts = _split_cells(line, separator)
        if not any(parts):
            continue
        if first == "\\" and rows:
            band = ["" if x.startswith("-") else x for x in (second, rest[0])]
            rows[next(reversed(rows))][2:4] = band
        elif separator == "," and re.match(r"(\d+,){3}\d", line):
            faults.append((number, line))  # Decimal commas, which can't be told from the others.
            rows[number] = [""] * 5
        elif _is_time(first) and (_is_time(second) or (any(rest) and separator != " ")):
            label, *more = _label_and_extras(rest, separator)
            rows[number] = [first, second or first, "", "", label]
            if more:
                notes.append("didn't use what follows a mark's name, such as a confidence")
        elif _is_time(first) and not second[:1].isdigit():
            rows[number] = [first, first, "", "", f"{second} {rest[0]}".strip()]
            notes.append("took each mark with one time as a point")
        elif _is_comment(first) or not (rows or _resembles_mark(first, second, separator)):
            notes.append("passed over titles and comments")
        else:
            faults.append((number, line))
    if not rows:
        return None if notes or faults else Annotation([], [""])
    for number, line in faults[:1]:
        raise InputError(
            f"{name}, row {number}: {line[:100]!r} isn't a label. "
            "Write its start and end in seconds, and its text, with tabs between them."
        )
    *numbers, labels = zip(*rows.values(), strict=True)
    if labels == (NO_CALL,):
        return Annotation([], [""])
    # Audacity groups no digits, so without points a comma is the decimal mark.
    commas = not any("." in cell for column in numbers[:2] for cell in column)
    arrays = [pa.array([x or None for x in column], pa.string()) for column in numbers]
    table = Table(name, COLUMNS, arrays, np.array(list(rows)), decimal_comma=commas)
    _, start, end = stretches.read_times(table, stretches.TimeColumns("start", "end"))
    marks = map(MarkedSpan, rows, start, end, labels, table.numbers("low"), table.numbers("high"))
    return Annotation(list(marks), notes=notes)


def write_audacity(events: Iterable[tuple[float, float, str, Band | None]]) -> str:
    """Format events, each a start, an end, a label and perhaps a band, as a label track."""
    lines = []
    for start, end, label, band in events:
        lines.append(f"{start:.6f}\t{end:.6f}\t{quoted(label)}\n")
        if band:
            lines.append(f"\\\t{band[0]:.6f}\t{band[1]:.6f}\n")
    return "".join(lines)


def read_raven(table: Table, request: LabelRequest) -> Annotation:
    """Read the marks of a selection table. A selection with several views counts once."""
    files = [unescape_formula(x) for x in _first_filled(table, FILES)]
    # BirdNET gives a recording with no calls one row, whose times mean nothing.
    empty = np.array(_first_filled(table, ("Common Name", "Species Code")), str) == NO_CALL
    checked = [files[row] for row in np.flatnonzero(empty)]
    if empty.all():
        return Annotation([], checked or [""])
    marked = np.flatnonzero(~empty)
    files, table = [files[row] for row in marked], table.take(marked)

    columns = TimeColumns.among(table.header)
    for column in columns.names:
        for row in np.flatnonzero(np.isnan(stretches.read_seconds(table, column)))[:1]:
            raise table.error(row, column, "holds no time. Fill it in.")
    _, begin, end = stretches.read_times(table, columns)
    start = _starts_in_files(table, begin, files)
    label, group = _label_column(table, columns, request.target), request.group_column
    labels, groups = (table.cells(x) if x else [""] * len(table) for x in (label, group))
    low, high = (table.numbers(x) if table.has(x) else begin * np.nan for x in _bounds(table))
    timing, splits = (start, end + (start - begin)), _first_filled(table, ["split"])
    marks = map(MarkedSpan, table.lines.tolist(), *timing, labels, low, high, files, groups, splits)
    return Annotation(_merge_views(marks, _first_filled(table, ["Selection"])), checked)


def write_raven(selections: Iterable[Mapping[str, object]], annotations: list[str]) -> str:
    """Format a selection table, with the columns of `HEADER` and then the `annotations`."""
    header = HEADER + annotations
    rows = (
        {"Selection": number, "View": "Spectrogram 1", "Channel": 1, **selection}
        for number, selection in enumerate(selections, 1)
    )
    lines: list[Sequence[object]] = [header, *([row[name] for name in header] for row in rows)]
    return "".join(
        "\t".join(f"{x:.6f}" if isinstance(x, float) else quoted(str(x)) for x in line) + "\n"
        for line in lines
    )


def _split_cells(line: str, separator: str) -> list[str]:
    """Split a line into at least three cells, and remove a spreadsheet's quotes."""
    if separator == " ":
        parts = line.split(None, 2)
    else:
        cell = rf' *"(?:[^"]|"")*" *(?={separator}|$)|[^{separator}]*'
        parts = re.findall(rf"(?:^|(?<={separator}))({cell})(?:{separator}|$)", line)
    parts = [part.strip() for part in parts] + [""] * (3 - len(parts))
    return [x[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', x) else x for x in parts]


def _label_and_extras(rest: list[str], separator: str) -> list[str]:
    """Return the label, and then any other cells. A label may hold the separating comma."""
    filled = list(filter(None, rest)) or [""]
    if separator == "\t":
        return filled
    last = len(filled) - (len(filled) > 1 and cells.looks_numeric(filled[-1]))
    return [f"{separator} ".join(filled[:last]), *filled[last:]]


def _is_time(cell: str) -> bool:
    return cells.looks_numeric(cell) or bool(cells.CLOCK.fullmatch(cell))


def _is_comment(first: str) -> bool:
    """Whether a line that begins with this cell is a comment. #N/A or #DIV/0! is not."""
    return first.startswith("#") and not cells.is_blank(first)


def _resembles_mark(first: str, second: str, separator: str) -> bool:
    """Whether a line above the first mark is a mistyped one, and not a title."""
    timed = [bool(re.match(r"\W?\w?[.,]?\d", x)) for x in (first, second)]
    return all(timed) or (separator != " " and _is_time(second))


def _first_filled(table: Table, columns: Sequence[str]) -> list[str]:
    """Return each row's first value in those of the columns that the table has, or ""."""
    present = [table.text(column) for column in columns if table.has(column)]
    return [next(filter(None, row), "") for row in zip(*present, [""] * len(table), strict=True)]


def _bounds(table: Table) -> tuple[str, str]:
    """Name the columns of frequencies: Raven's, or else those of a labels table."""
    is_plain = table.has("low") and table.has("high") and not table.has(LOW)
    return ("low", "high") if is_plain else (LOW, HIGH)


def _starts_in_files(table: Table, begin: Any, files: list[str]) -> Any:
    """Return each selection's start within its own file.

    With several files open, Raven's times run on from one file to the next.
    """
    if table.has(OFFSET) and any(files):
        return np.where(np.isnan(offset := table.numbers(OFFSET, clock=True)), begin, offset)
    if table.has(BEGIN) and len(set(files)) > 1:
        raise InputError(
            f"{table.name}: has several sound files, and its times may run across them. "
            f"In Raven, add the measurement {OFFSET}, and save it again."
        )
    return begin


def _label_column(table: Table, times: TimeColumns, target: str) -> str | None:
    """Choose the column that names the marks. Return None if they have no names."""
    if table.has(target):
        return target
    others = [x for x in table.header if x and x not in times.names]
    others = [x for x in others if cells.key(x) not in map(cells.key, _bounds(table))]
    if len(others) == 1 and not table.has(BEGIN):  # A label track with a header.
        return others[0]
    if cells.key(target) != "label":
        return target
    if usual := [x for x in USUAL if table.has(x) and any(table.cells(x))]:
        return usual[0]
    if added := [x for x in others if _is_annotation(table, x)]:
        raise InputError(f"{table.name}: choose --target from: {', '.join(added)}.")
    return None


def _is_annotation(table: Table, column: str) -> bool:
    """Whether a person filled in this column, with words or with whole numbers."""
    name, values = cells.key(column), set(table.text(column)) - {""}
    if name in map(cells.key, (*HEADER, *FILES, "End File", "End Path", "split")):
        return False
    if any(re.search(r"[^\W\d_]{2}", x) and not re.search(r"\d|inf", x.lower()) for x in values):
        return True
    fractions = any(cells.looks_numeric(x) and not x.isdigit() for x in values)
    return bool(values) and not (fractions or MEASUREMENT.search(name))


def _merge_views(marks: Iterable[MarkedSpan], numbers: list[str]) -> list[MarkedSpan]:
    """Merge the rows that Raven writes for a selection's views. Only one may have its name."""
    views: dict[Any, dict[str, MarkedSpan]] = {}
    for mark, number in zip(marks, numbers, strict=True):
        selection = (number or mark.line, mark.recording, mark.start, mark.end)
        views.setdefault(selection, {}).setdefault(mark.label, mark)
    return [x for rows in views.values() for x in rows.values() if x.label or len(rows) == 1]
