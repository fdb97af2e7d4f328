"""The labels table: which stretch of which recording has which value."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncekit.data.tables import Table, dates, read_table
from ncekit.data.tables.cells import looks_numeric
from ncekit.errors import InputError, warn
from ncekit.settings.tables import DEFAULT_OPTIONS, TableOptions

SIDES = {"train": False, "training": False, "test": True, "testing": True}
BACKGROUND = "background"


@dataclass(frozen=True)
class Request:
    """What to read from the labels, and how."""

    target: str
    group: str | None = None
    regression: bool = False
    background: bool = False
    """Whether they mark events. A row with no label then only says that a recording was checked."""
    options: TableOptions = DEFAULT_OPTIONS
    recordings: Path | None = None
    """Where to look for those that annotations belong to."""


@dataclass(frozen=True)
class Rows:
    """Each array has one entry for each labelled row of the table."""

    table: Table
    values: NDArray[Any]
    regression: bool
    group: NDArray[np.str_] | None
    test: NDArray[np.bool_] | None


@dataclass(frozen=True)
class Labels(Rows):
    """With the stretch of a recording that each row is about."""

    files: list[Path]
    file: NDArray[np.int64]
    part: list[str]
    """The recording within its file, or ""."""
    dated: bool
    """Whether `start` and `end` count from 1970, and not from the recording's start."""
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    """Infinite where the label runs to the recording's end."""


def read_labels(source: Any, request: Request) -> Labels:
    folder = Path(source).parent if isinstance(source, str | os.PathLike) else Path()
    return labels_of(
        read_table(source, "path", request.options), request.recordings or folder, request
    )


def labels_of(whole: Table, folder: Path | None, request: Request) -> Labels:
    """With no `folder`, the paths are the names of recordings that have been read."""
    rows = labelled_rows(whole, request, quiet=folder is None)
    table = rows.table
    if folder is None:
        names, file = np.unique(table.text("path"), return_inverse=True)
        files = list(map(Path, names))
    else:
        files, file = _files(table, folder)
    parts = table.names(["recording"]) if table.has("recording") else [""] * len(table)
    dated, start, end = _stretches(table)
    return Labels(
        **vars(rows), files=files, file=file, part=parts, dated=dated, start=start, end=end
    )


def labelled_rows(whole: Table, request: Request, quiet: bool = False) -> Rows:
    target, group = request.target, request.group
    named = [row for row, cell in enumerate(whole.text(target)) if cell]
    if not named:
        raise InputError(f"{whole.name}: no row has a value for {target}. Label some first.")
    table = whole if request.background else whole.take(named)
    if (blank := len(whole) - len(table)) and not quiet:
        warn(f"{table.name}: left out {blank:,} of {len(whole):,} rows, with no {target}.")
    if request.background:
        values, regression = _kinds(table, target), False
    else:
        values, regression = _values(table, target, request.regression)
    groups = None
    if group is not None:
        groups = np.array(_names(table, group))
        if (groups == "").any():
            raise table.error(int(np.argmax(groups == "")), group, "is empty. Fill it in.")
    return Rows(table, values, regression, groups, _sides(table))


def _files(table: Table, folder: Path) -> tuple[list[Path], NDArray[np.int64]]:
    """The distinct files, however each is spelled, and each row's among them."""
    cells = table.text("path")
    given = {cell: Path(cell.replace("\\", "/")) for cell in dict.fromkeys(cells)}
    paths = {cell: folder / path for cell, path in given.items()}
    # The paths that predict writes are relative to the working folder.
    if not any(map(os.path.isfile, paths.values())) and all(map(os.path.isfile, given.values())):
        paths = given
    if missing := [cell for cell, path in paths.items() if not os.path.isfile(path)]:  # noqa: PTH113
        more = f" {len(missing) - 1:,} more are missing too." if len(missing) > 1 else ""
        problem = f"isn't a file.{more} Write paths relative to {folder.resolve()}."
        raise table.error(cells.index(missing[0]), "path", problem)
    real = {cell: path.resolve() for cell, path in paths.items()}
    files = {real[cell]: path for cell, path in paths.items()}
    numbers = {path: number for number, path in enumerate(files)}
    return list(files.values()), np.array([numbers[real[cell]] for cell in cells])


def _values(table: Table, column: str, regression: bool) -> tuple[NDArray[Any], bool]:
    """Numbers with fractions are a continuous target. Whole numbers and text are classes."""
    cells = table.text(column)
    numeric = [cell for cell in cells if looks_numeric(cell)]
    # Nearly all numbers, and mostly different: measurements, with a slip that `numbers` will name.
    measured = len(numeric) > 0.9 * len(cells) and len(set(numeric)) > len(cells) / 2
    if regression or measured or len(numeric) == len(cells):
        numbers = np.array(table.numbers(column))
        if regression or (numbers % 1).any():
            return numbers, True
        if np.abs(numbers).max() < 2**53:
            return numbers.astype(np.int64), False
    return np.array(_names(table, column)), False


def _kinds(table: Table, column: str) -> NDArray[np.str_]:
    names = (x.removesuffix(".0") if looks_numeric(x) else x for x in _names(table, column))
    return np.array([BACKGROUND if x.casefold() in ("", BACKGROUND) else x for x in names])


def _names(table: Table, column: str) -> list[str]:
    """Words that differ only in case are one name. Short symbols, such as phones, stay apart."""
    cells = table.text(column)
    usual: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        usual.setdefault(cell.casefold(), cell)
    changed = {
        c: usual[c.casefold()] for c in set(cells) if len(c) > 2 and usual[c.casefold()] != c
    }
    if changed:
        pairs = ", ".join(f"{old!r} as {new!r}" for old, new in sorted(changed.items())[:5])
        warn(f"{table.name}, column {column}: read {pairs}.")
    return [changed.get(cell, cell) for cell in cells]


def _stretches(table: Table) -> tuple[bool, NDArray[np.float64], NDArray[np.float64]]:
    if not (table.has("start") or table.has("end")):
        return False, np.zeros(len(table)), np.full(len(table), np.inf)
    if dated := any(dates.holds(table, x, dates.DATE) for x in ("start", "end")):
        start, end = dates.read_alike(table, ["start", "end"])
    else:
        start, end = (table.numbers(x, clock=True) for x in ("start", "end"))
    start, end = np.nan_to_num(start, nan=-np.inf if dated else 0), np.nan_to_num(end, nan=np.inf)
    if not dated and (start < 0).any():
        raise table.error(int(np.argmax(start < 0)), "start", "is negative. Count from 0 seconds.")
    if (end < start).any():
        raise table.error(int(np.argmax(end < start)), "end", "is before the start. Swap them.")
    return dated, start, end


def _sides(table: Table) -> NDArray[np.bool_] | None:
    cells = [cell.casefold() for cell in table.text("split")] if table.has("split") else []
    if not any(cells):
        return None
    for row, cell in enumerate(cells):
        if cell not in SIDES:
            raise table.error(row, "split", "must be train or test.")
    return np.array([SIDES[cell] for cell in cells])
