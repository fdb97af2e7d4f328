"""Selection tables: Raven's, BirdNET's, and any other with a header and a row for each mark."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ncekit.data.labels import stretches
from ncekit.data.labels.annotations.marks import Annotation, Mark, quoted
from ncekit.data.labels.stretches import TimeColumns
from ncekit.data.labels.table import NO_CALL, LabelRequest
from ncekit.data.tables import Table, cells
from ncekit.errors import InputError
from ncekit.outputs.tables import unescape_formula

BEGIN, END, OFFSET = "Begin Time (s)", "End Time (s)", "File Offset (s)"
LOW, HIGH, PATH, FILE = "Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "Begin File"
HEADER = ["Selection", "View", "Channel", BEGIN, END, LOW, HIGH, FILE, PATH, OFFSET]
FILES = (PATH, FILE, "File", "filepath", "filename", "IN FILE")
# Where a table has no column of the name asked for, "label" means one of these.
USUAL = ("Annotation", "Species", "Common Name", "common_name", "Class", "Type", "Tags")
MEASUREMENT = re.compile(r"^(begin|end|pfc) |\btime\b|\)$|^(confidence|score|probability)$")


def read(table: Table, request: LabelRequest) -> Annotation:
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
    marks = map(Mark, table.lines.tolist(), *timing, labels, low, high, files, groups, splits)
    return Annotation(_merge_views(marks, _first_filled(table, ["Selection"])), checked)


def write(selections: Iterable[Mapping[str, object]], annotations: list[str]) -> str:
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


def _merge_views(marks: Iterable[Mark], numbers: list[str]) -> list[Mark]:
    """Merge the rows that Raven writes for a selection's views. Only one may have its name."""
    views: dict[Any, dict[str, Mark]] = {}
    for mark, number in zip(marks, numbers, strict=True):
        selection = (number or mark.line, mark.recording, mark.start, mark.end)
        views.setdefault(selection, {}).setdefault(mark.label, mark)
    return [x for rows in views.values() for x in rows.values() if x.label or len(rows) == 1]
