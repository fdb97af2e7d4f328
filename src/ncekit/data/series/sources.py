"""Files, folders, data frames and arrays, each as a table or as cases."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data import tables
from ncekit.data.arrays import as_items, read_npy, to_numpy
from ncekit.data.options import TableOptions
from ncekit.data.recordings import OTHER_LOGS, Skips, file_stamp, find_files, shown
from ncekit.data.series.cases import Cases, from_array, read_ts
from ncekit.data.series.roles import Roles
from ncekit.data.spelling import short_list
from ncekit.data.tables import FittedLayout, Table, read_table
from ncekit.data.tables.limits import check_shape
from ncekit.data.tables.table import UNNAMED
from ncekit.errors import InputError, warn

SUFFIXES = {".ts", ".txt", ".dat", OTHER_LOGS, *tables.SUFFIXES}
VOTES = {".ts", *tables.SUFFIXES}
"""The suffixes that no other kind of data has."""
MAX_TRAINING_BYTES = 1 << 30


@dataclass(frozen=True)
class Source:
    """One file, data frame or array, which is read only when it is needed."""

    name: str
    size: int
    read: Callable[[], Table | Cases]


def find(data: Any, options: TableOptions, known: FittedLayout | None = None) -> list[Source]:
    """List the sources in paths, a `path` column, a data frame, an array or a list of those."""
    if hasattr(data, "columns"):
        if "path" not in data.columns:
            return [_in_memory("the data frame", data, options)]
        data = list(data["path"])
    if hasattr(data, "ndim") and np.asarray(data).dtype.kind in "fiub":
        return [_in_memory("the array", data, options)]
    if not (items := as_items(data)):
        raise InputError("No series were given. Pass files, folders, data frames or arrays.")
    if all(isinstance(item, str | os.PathLike) for item in items):
        files, read = find_files(items, SUFFIXES), partial(_read_file, options=options, known=known)
        return [Source(shown(x), file_stamp(x)[0], partial(read, x)) for x in files]
    if all(map(np.isscalar, items)):
        return [_in_memory("the array", items, options)]
    return [_in_memory(f"series {number}", item, options) for number, item in enumerate(items)]


def with_channels(source: Source, roles: Roles) -> Source:
    """Give a table an empty column for each channel that it lacks, if it has some of them."""

    def read() -> Table | Cases:
        if not isinstance(table := source.read(), Table) or roles.unnamed or not table.named:
            return table
        lacking = [name for name in roles.channels if not table.has(name)]
        if not 0 < len(lacking) < len(roles.channels):
            return table
        warn(f"{source.name}: has no column {short_list(lacking)}. The other channels are watched.")
        empty = [pa.nulls(len(table), pa.float64())] * len(lacking)
        return replace(table, header=table.header + lacking, columns=table.columns + empty)

    return replace(source, read=read)


def sample(found: list[Source], skips: Skips) -> list[Source]:
    """Choose about 1 GB of the sources at random. Each is whole, as a table allows no seeking."""
    sizes = np.array([source.size for source in found])
    order = np.random.default_rng(0).permutation(len(found))
    chosen = np.sort(order[: 1 + sizes[order].cumsum().searchsorted(MAX_TRAINING_BYTES)])
    if len(chosen) < len(found):
        skips.share = float(sizes[chosen].sum() / sizes.sum())
        warn(f"Training reads {len(chosen):,} of the {len(found):,} files, at random.")
    return [found[number] for number in chosen]


def _in_memory(name: str, item: Any, options: TableOptions) -> Source:
    if not hasattr(item, "columns"):
        array = to_numpy(name, item)
        return Source(name, array.size, partial(from_array, name, array))
    # pandas often keeps the time, and the trial with it, in its index.
    index = getattr(item, "index", None)
    levels, kind = getattr(index, "names", []), getattr(getattr(index, "dtype", None), "kind", "i")
    if any(levels) or kind not in "iu":
        unnamed = ["time"] if kind in "Mm" else [f"{UNNAMED}{n}" for n in range(len(levels))]
        item = item.reset_index(names=[a or b for a, b in zip(levels, unnamed, strict=True)])
    return Source(name, len(item), partial(read_table, item, None, options, quiet=True))


def _read_file(path: Path, options: TableOptions, known: FittedLayout | None) -> Table | Cases:
    if path.suffix.lower() == ".ts":
        return read_ts(path, options.encoding)
    if path.suffix.lower() == ".npy" and (array := read_npy(path)).ndim == 3:
        check_shape(str(path), array.size, 1)
        return from_array(str(path), np.array(array))
    table = read_table(path, None, options, known, quiet=True)
    if table.has("path"):
        raise InputError(f"{path}: has a path column, so it lists recordings. Give it to probe.")
    return table
