"""Audacity's label tracks: a line for each label, with its start, its end and its text."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ncekit.data.tables import Table, cells
from ncekit.data.tables.grid import from_grid
from ncekit.errors import InputError

COLUMNS = ["start", "end", "label", "low", "high"]
LINE_END = re.compile(r"\r\n?|\n")


def read(name: str, text: str) -> Table | None:
    """A table of `COLUMNS`, or None if it has text and no label.

    A line that begins with a backslash has the frequencies of the label above, with −1 for none.
    """
    rows, lines = [], []
    for number, line in enumerate(LINE_END.split(text), 1):
        first, second, rest = _cells(line)
        if _is_time(first):
            # Audacity 1.2 wrote a point as its time and its text.
            timed = _is_time(second) or (rest and "\t" in line)
            rows.append(
                [first, second or first, rest] if timed else [first, first, f"{second} {rest}"]
            )
            lines.append(number)
        elif first == "\\" and rows:
            rows[-1][3:] = ["" if x.startswith("-") else x for x in (second, rest)]
        elif rows and (first or second or rest) and not first.startswith("#"):
            raise InputError(
                f"{name}, row {number}: {line[:100]!r} isn't a label. "
                "Write its start, its end and its text, with tabs between them."
            )
    if not rows and text.strip():
        return None
    table = from_grid(name, [COLUMNS, *rows], "start")
    return replace(table, lines=table.lines * 0 + lines, decimal_comma=_has_commas(rows))


def write(events: Iterable[tuple[float, float, str]]) -> str:
    return "".join(f"{start:.6f}\t{end:.6f}\t{label}\n" for start, end, label in events)


def _cells(line: str) -> list[str]:
    """Three of them. People who type a track use spaces, and a spreadsheet adds quotes."""
    parts = line.split("\t", 2) if "\t" in line else line.split(None, 2)
    parts = [part.strip() for part in (*parts, "", "", "")[:3]]
    return [x[1:-1].replace('""', '"') if len(x) > 1 and x[0] == x[-1] == '"' else x for x in parts]


def _is_time(cell: str) -> bool:
    return cells.looks_numeric(cell) or bool(cells.CLOCK.fullmatch(cell))


def _has_commas(rows: list[list[str]]) -> bool:
    """Audacity groups no digits, so without points a comma is the decimal mark."""
    return not any("." in cell for row in rows for cell in row[:2])
