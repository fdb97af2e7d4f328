"""Reading the stretches that someone has checked for events."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ncekit.data.labels.annotations import reading
from ncekit.data.labels.table import (
    BACKGROUND,
    LabelRequest,
    LabelTable,
    labels_from_table,
    read_label_table,
)
from ncekit.data.spelling import short_list
from ncekit.data.tables import Table, cells
from ncekit.errors import InputError, warn


def read_checked(
    request: LabelRequest, suffixes: Collection[str], known: Sequence[Path]
) -> LabelTable:
    """Read a table of stretches, which needs no labels, or regions from Audacity or Raven.

    Files that are among the `known` ones are spelled as those are.
    """
    source, own = request.checked, LabelRequest("label", background=True)
    own = replace(own, options=request.options.for_named(), recordings=request.recordings)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and (path.is_dir() or reading.count_marks(path, own) is not None):
        found = reading.read(path, own, suffixes)
        # A file with no regions has a row for its whole recording, and means the opposite here.
        nothing = (found.values == BACKGROUND) & (found.start == 0) & np.isinf(found.end)
        found = replace(found, end=np.where(nothing, 0, found.end))
    else:
        table = _without_labels(read_label_table(source, "path", own))
        if not len(table):
            raise InputError(f"{table.name}: has no rows. List the stretches that you checked.")
        found = labels_from_table(table, own.recordings or (path.parent if path else Path()), own)
        others = [x for x in table.header if cells.key(x) not in ("path", "recording", "label")]
        if others and not found.time_columns.names:
            warn(
                f"{table.name}: has no columns called start and end, so every recording in it "
                f"counts as checked throughout, whatever is in {short_list(others)}."
            )
    if not (found.end > found.start).any():
        raise InputError(f"{found.table.name}: has no checked time. Give each row a start and end.")
    spellings = {file.resolve(): file for file in known}
    return replace(found, files=[spellings.get(file.resolve(), file) for file in found.files])


def _without_labels(table: Table) -> Table:
    kept = [n for n, name in enumerate(table.header) if cells.key(name) not in ("label", "split")]
    same = Table.from_columns(table.name, {"label": ["checked"] * len(table)}).columns
    header, columns = [table.header[n] for n in kept], [table.columns[n] for n in kept]
    return replace(table, header=[*header, "label"], columns=[*columns, *same])
