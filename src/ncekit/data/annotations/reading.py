"""An annotation file, or a folder of them, as one labels table."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data.annotations import audacity, raven
from ncekit.data.annotations.matching import Finder
from ncekit.data.labels import BACKGROUND, Labels, Request, labels_of, read_labels
from ncekit.data.recordings import find_files, walk
from ncekit.data.tables import Table, cells, read_table
from ncekit.data.tables.reading import read_bytes, read_text
from ncekit.errors import InputError, warn

UNNAMED = "event"


def read(source: Any, request: Request, suffixes: Collection[str]) -> Labels:
    """A labels table, or annotations of recordings that have these suffixes."""
    if not isinstance(source, str | os.PathLike):
        return read_labels(source, request)
    if not (path := Path(source)).is_dir():
        found = {path: _marks(path, request)}
        if found[path] is None:
            return read_labels(path, request)
    else:
        files = sorted(x for x in walk(path) if x.suffix.lower() == ".txt")
        found = {x: _marks(x, request) for x in files or find_files([path], {".txt"})}
        if others := [x.name for x, marks in found.items() if marks is None]:
            warn(f"{path}: left out {', '.join(others[:5])}: not from Audacity or Raven.")
    finder = Finder(path if path.is_dir() else path.parent, request.recordings, suffixes)
    return labels_of(_joined(path, found, finder, request), Path(), request)


def _marks(path: Path, request: Request) -> tuple[Table, list[str]] | None:
    """Its table, and the file that each row names. None if it is neither program's."""
    is_text = path.suffix.lower() == ".txt"
    text = read_text(str(path), read_bytes(path), request.options.encoding) if is_text else ""
    if cells.key(raven.BEGIN) in text.casefold():
        return raven.read(read_table(path, cells.key(raven.BEGIN), request.options), request.target)
    selections = None
    with suppress(InputError):
        read_table(path, "path", request.options).find("path")
        return None
    with suppress(InputError):
        selections = read_table(path, cells.key(raven.BEGIN), request.options)
    if selections is not None and selections.has(raven.BEGIN):
        return raven.read(selections, request.target)
    if not is_text or (table := audacity.read(str(path), text)) is None:
        return None
    table.header[audacity.COLUMNS.index("label")] = request.target
    return table, [""] * len(table)


def _joined(
    path: Path, found: dict[Path, tuple[Table, list[str]] | None], finder: Finder, request: Request
) -> Table:
    columns: dict[str, list[Any]] = defaultdict(list)
    for file, marks in found.items():
        if marks is None:
            continue
        table, names = marks
        if len(table):
            known = {x: finder.named(file, x) if x else finder.beside(file) for x in set(names)}
            own: dict[str, Any] = {
                x: table.numbers(x, clock=True) for x in ("start", "end", "low", "high")
            }
            own |= {"path": [str(known[x]) for x in names], "line": table.lines}
            own[request.target] = table.text(request.target)
            own["split"] = table.text("split") if table.has("split") else [""] * len(table)
            if request.group and cells.key(request.group) != "path":
                own[request.group] = table.text(request.group)
        elif request.background and not request.group:  # It was heard, and held nothing.
            own = {x: [None] for x in ("start", "end", "low", "high")}
            own |= {"path": [str(finder.beside(file))], "line": [1], "split": [""]}
            own[request.target] = [BACKGROUND]
        else:
            continue
        for name, values in (own | {"file": [str(file)] * len(own["path"])}).items():
            columns[name] += list(values)
    if not columns:
        raise InputError(f"{path}: has no marks. Give labels from Audacity or Raven, or a table.")
    labels = columns[request.target]
    if request.background and "" in labels:
        if set(labels) - {"", BACKGROUND}:
            warn(f"{path}: {labels.count(''):,} marks have no name, and are called {UNNAMED!r}.")
        columns[request.target] = [label or UNNAMED for label in labels]
    lines, files = (np.array(columns.pop(name)) for name in ("line", "file"))
    arrays = [pa.array(x, from_pandas=True) for x in columns.values()]
    return Table(str(path), list(columns), arrays, lines, files=files)
