"""Finding the column of labels in a table that has none by the usual name."""

import os
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ncekit.data import tables
from ncekit.data.labels import stretches
from ncekit.data.labels.table import CHOSEN, MAX_CLASSES, LabelRequest
from ncekit.data.recordings import list_files
from ncekit.data.spelling import prose_list
from ncekit.errors import InputError

RESERVED = {"path", "text", "recording", "row", "split", CHOSEN, "similarity", ""}


def label_columns(table: tables.Table) -> list[str]:
    """List a table's columns that have some values and no other role, so may hold labels."""
    taken = RESERVED | {*map(tables.cells.key, stretches.TimeColumns.among(table.header).names)}
    return [x for x in table.header if tables.cells.key(x) not in taken and any(table.text(x))]


def only_target(labels: Any, request: LabelRequest) -> str | None:
    """Return the one column that can hold the labels, in a table that lacks the usual one."""
    if isinstance(labels, str | os.PathLike):
        files = [x for x in list_files([labels]) if x.suffix.lower() in tables.SUFFIXES]
        if not files:
            return None
        labels = files[0]
    table = _read_table(labels, request)
    if table is None or table.has(request.target):
        return None
    group = tables.cells.key(request.group or "")
    columns = [x for x in label_columns(table) if tables.cells.key(x) != group]
    if not (table.has("path") or table.has("text")):
        columns = [x for x in columns if _holds_classes(table.text(x))]
    if len(columns) > 1:
        likeliest = min(columns, key=lambda x: (len(kinds := set(table.text(x))) < 2, len(kinds)))
        raise InputError(
            f"{table.name}: has no column called {request.target}, and the labels may be in any of "
            f"{prose_list(columns)}. Name one, as in --target {likeliest}."
        )
    return next(iter(columns), None)


def _read_table(labels: Any, request: LabelRequest) -> tables.Table | None:
    """Read a table that lists files or holds text, or else a log."""
    for required in (("path", "text"), None):
        with suppress(InputError):
            return tables.read_table(labels, required, request.options, quiet=True)
    return None


def _holds_classes(cells: list[str]) -> bool:
    """Whether a log's column has few values, which last for some rows, unlike a channel's."""
    changes = sum(a != b for a, b in pairwise(cells))
    return len(set(cells)) <= MAX_CLASSES and changes <= len(cells) / 10
