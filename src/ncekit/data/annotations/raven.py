"""Raven's selection tables: a header, and a row for each view of each selection."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data.tables import Table, cells
from ncekit.errors import InputError

BEGIN, END, OFFSET = "Begin Time (s)", "End Time (s)", "File Offset (s)"
LOW, HIGH, PATH, FILE = "Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "Begin File"
HEADER = ["Selection", "View", "Channel", BEGIN, END, LOW, HIGH, FILE, PATH, OFFSET]
# Where a table has no column of the name asked for, "label" means one of these.
USUAL = ("Annotation", "Species", "Common Name", "Class", "Type", "Tags")


def read(table: Table, target: str) -> tuple[Table, list[str]]:
    """One row for each selection, with `start`, `end`, `target`, `low` and `high` added.

    Also gives each row's sound file as the table names it, or "".
    """
    if cells.key(target) == "label" and not table.has(target):
        label = next(filter(table.has, USUAL), None)
        if label is None and (own := _annotations(table)):
            raise InputError(f"{table.name}: choose --target from: {', '.join(own)}.")
    else:
        label = target
    files = _files(table)
    begin, end = (table.numbers(x, clock=True) for x in (BEGIN, END))
    for column, values in ((BEGIN, begin), (END, end)):
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise table.error(row, column, "is empty. Fill it in, or remove the row.")
    # With several files open, times run on from one file to the next.
    if table.has(OFFSET) and any(files):
        start = np.where(np.isnan(offset := table.numbers(OFFSET, clock=True)), begin, offset)
    elif len(set(files)) > 1:
        raise InputError(
            f"{table.name}: has several sound files, and its times may run across them. "
            f"In Raven, add the measurement {OFFSET}, and save it again."
        )
    else:
        start = begin
    labels = table.text(label) if label else [""] * len(table)
    numbers = table.text("Selection") if table.has("Selection") else [""] * len(table)
    chosen: dict[Any, int] = {}
    for row, selection in enumerate(zip(numbers, files, begin, end, strict=True)):
        key = selection if selection[0] else (*selection, labels[row])
        if key not in chosen or not labels[chosen[key]]:
            chosen[key] = row
    band = (table.numbers(x) if table.has(x) else begin * np.nan for x in (LOW, HIGH))
    added = {"start": start, "end": start + (end - begin), target: labels}
    added |= dict(zip(("low", "high"), band, strict=True))
    kept = [
        n for n, name in enumerate(table.header) if cells.key(name) not in map(cells.key, added)
    ]
    table = replace(
        table,
        header=[*added, *(table.header[n] for n in kept)],
        columns=[*map(pa.array, added.values()), *(table.columns[n] for n in kept)],
    )
    return table.take(list(chosen.values())), [files[row] for row in chosen.values()]


def write(selections: Iterable[Mapping[str, object]], annotations: list[str]) -> str:
    """Each selection has the measurements of `HEADER`, and the `annotations`."""
    header = HEADER + annotations
    rows = (
        {"Selection": number, "View": "Spectrogram 1", "Channel": 1, **selection}
        for number, selection in enumerate(selections, 1)
    )
    lines: list[Sequence[object]] = [header, *([row[name] for name in header] for row in rows)]
    return "".join(
        "\t".join(f"{x:.6f}" if isinstance(x, float) else str(x) for x in line) + "\n"
        for line in lines
    )


def _files(table: Table) -> list[str]:
    named = [table.text(column) for column in (PATH, FILE) if table.has(column)]
    return [next(filter(None, names), "") for names in zip(*named, [""] * len(table), strict=True)]


def _annotations(table: Table) -> list[str]:
    """The columns that a person added. Raven's measurements have a unit, or name a file."""
    known = {*map(cells.key, HEADER), "end file", "end path", ""}
    return [x for x in table.header if cells.key(x) not in known and not x.endswith(")")]
