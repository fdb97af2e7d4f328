"""Audacity's label tracks: a line for each label, with its start, its end and its text."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ncekit.data.labels import stretches
from ncekit.data.labels.annotations.marks import Annotation, Band, Mark, quoted
from ncekit.data.labels.table import NO_CALL
from ncekit.data.tables import Table, cells
from ncekit.errors import InputError

COLUMNS = ["start", "end", "low", "high"]
LINE_END = re.compile(r"\r\n?|\n")
# A spreadsheet saves a track with semicolons or commas, and people who type one use spaces.
SEPARATORS = {
    "\t": re.compile(r"\s*\S[^\t]*\t\s*\S|\S+\t"),
    ";": re.compile(r'[^\s;,]*(,\d\w*"?)?\s*;'),
    ",": re.compile(r'("[^"]*"|[^\s,]*)\s*,\s*("[^"]*"|[^\s,]*)\s*,|[^\s,]*\.\d*,'),
}


def read(name: str, text: str) -> Annotation | None:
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
    marks = map(Mark, rows, start, end, labels, table.numbers("low"), table.numbers("high"))
    return Annotation(list(marks), notes=notes)


def write(events: Iterable[tuple[float, float, str, Band | None]]) -> str:
    """Format events, each a start, an end, a label and perhaps a band, as a label track."""
    lines = []
    for start, end, label, band in events:
        lines.append(f"{start:.6f}\t{end:.6f}\t{quoted(label)}\n")
        if band:
            lines.append(f"\\\t{band[0]:.6f}\t{band[1]:.6f}\n")
    return "".join(lines)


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
