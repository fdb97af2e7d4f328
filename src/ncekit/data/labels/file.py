"""A labels table on disk whose entries can be changed, with all else in it kept."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ncekit.data.labels import stretches
from ncekit.data.labels.entries import Entry, Origins, Spot, read_entries
from ncekit.data.labels.stretches import TimeColumns
from ncekit.data.labels.table import CHOSEN, LabelRequest, read_label_table
from ncekit.data.recordings import file_stamp
from ncekit.data.tables import Table, cells, dates
from ncekit.data.tables.editing import EditableTable, Record
from ncekit.data.tables.reading import encoding_error, read_bytes
from ncekit.errors import InputError
from ncekit.outputs.files import is_read_only, replacing
from ncekit.outputs.tables import escape_formulas

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
MAX_CELL = 30_000
"""Characters. A spreadsheet holds few more."""


@dataclass(frozen=True)
class Naming:
    """How a table of labels names the items of some data."""

    key: str
    part: str
    """The columns: `path` or `text`, and then the one for an item within a file."""
    request: LabelRequest
    origins: Origins = field(default_factory=dict)
    folders: Sequence[Path] = ()
    """The data's, which paths may be relative to."""

    def home(self, table: Table, folder: Path) -> Path:
        """Find the folder that the table's paths are relative to. By default it is this one."""
        written = table.take(range(min(len(table), 100))).cells(self.key) * (self.key == "path")
        paths = [x.replace("\\", "/") for x in written]
        homes = (folder, Path(), *self.folders)
        return next((x for x in homes if any(os.path.isfile(x / y) for y in paths)), folder)  # noqa: PTH113

    def cell(self, name: str, home: Path) -> str:
        """Write a spot's name. A file's is relative to `home`, unless they share no folder."""
        if self.key != "path":
            return name
        file, home = Path(name), home.resolve()
        if not file.is_absolute() or file.parts[:2] != home.parts[:2]:
            return name
        return Path(os.path.relpath(file, home)).as_posix()


def check_editable(path: Path) -> None:
    if path.suffix.lower() not in SEPARATORS or path.is_dir():
        raise InputError(
            f"{path}: labels can be added only to a table that ends in .csv or .tsv. "
            "Save it as one, or name a new one."
        )


class LabelsFile:
    """Reads a table, or begins one if the file is absent or empty. Only `save` writes."""

    def __init__(self, path: Path, naming: Naming) -> None:
        check_editable(path)
        self.path, self._naming, request = path, naming, naming.request
        self._encoding = request.options.encoding or "utf-8"
        self.stamp = file_stamp(path)
        """The file's size and time, when it was last read or written."""
        try:
            text = (read_bytes(path) if path.exists() else b"").decode(self._encoding)
        except (UnicodeError, LookupError) as error:
            raise encoding_error(str(path), self._encoding, error) from error
        if text.strip("\ufeff \t\r\n"):
            table = read_label_table(path, naming.key, request)
        else:
            table, text = Table.from_columns(str(path), {naming.key: []}), f"{naming.key}\n"
        if file_stamp(path) != self.stamp:
            raise InputError(f"{path}: another program is writing it. Try again.")
        self._table, self._home = table, naming.home(table, path.parent)
        entries = read_entries(table, naming.key, self._home, request, naming.origins)
        self._text = EditableTable(text, table, naming.key, SEPARATORS[path.suffix.lower()])
        self._entries = dict(zip(self._text.rows, entries, strict=True))
        self._rows: dict[Spot, list[Record]] = defaultdict(list)
        for row, entry in self._entries.items():
            self._rows[entry.spot].append(row)
        self._has_sides = table.has("split") and any(table.text("split"))
        self._times, self._dated = _time_columns(table)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def at(self, spot: Spot) -> list[Entry]:
        """List the entries about exactly this spot."""
        return [self._entries[row] for row in self._rows.get(spot, ())]

    def replace(self, old: Entry | None, new: Entry | None) -> None:
        """Change an entry that the table has, add one if `old` is None, or remove one."""
        row = None
        if old is not None:
            row = next(x for x in self._rows[old.spot] if self._entries[x] == old)
            self._rows[old.spot].remove(row)
        if new is None:
            if row is not None:
                self._text.remove(row)
                del self._entries[row]
            return
        row = row or self._text.append(self._names_of(new.spot))
        if old is None or old.spot != new.spot:
            self._text.set(row, self._times_of(new.spot))
        if not self._text.has(target := self._naming.request.target):
            self._text.add_column(target)
        values = {CHOSEN: new.chosen} if old is None or old.chosen != new.chosen else {}
        if self._has_sides and not self._text.get(row, "split").strip():
            values["split"] = "train"  # Every label needs a side if some have one.
        self._text.set(row, {target: _escaped(new.label)} | values)
        self._entries[row] = new
        self._rows[new.spot].append(row)

    def save(self) -> None:
        """Write the table, whole or not at all. A link stays a link."""
        try:
            content = self._text.text().encode(self._encoding)
        except UnicodeError as error:
            raise InputError(
                f"{self.path}: is in {self._encoding}, which lacks a letter of this label or name. "
                "Save it as UTF-8, and drop --encoding."
            ) from error
        with replacing(real := self.path.resolve()) as temporary:
            temporary.write_bytes(content)
            stamp = file_stamp(temporary)
            if real.exists() and is_read_only(real):
                raise InputError(f"{self.path}: is read-only. Allow writing, or use a copy.")
            if (now := file_stamp(real))[0] and now != self.stamp:
                raise InputError(f"{self.path}: another program has just changed it. Try again.")
        self.stamp = stamp

    def _names_of(self, spot: Spot) -> dict[str, str]:
        naming = self._naming
        values = {naming.key: naming.cell(spot.name, self._home), naming.part: spot.part}
        return {name: _escaped(value) for name, value in values.items()}

    def _times_of(self, spot: Spot) -> dict[str, str]:
        if self._naming.key != "path":
            return {}
        origin = self._naming.origins.get(spot[:2]) if self._dated else None
        return stretches.time_cells(self._table, self._times, spot.start, spot.end, origin)


def _time_columns(table: Table) -> tuple[TimeColumns, bool]:
    """Find the columns for new stretches, and whether they hold dates."""
    if not (columns := TimeColumns.among(table.header)).complete:
        return TimeColumns("start", "end"), False
    return columns, any(dates.matches(table, x, cells.DATE) for x in columns.names)


def _escaped(cell: str) -> str:
    return str(escape_formulas(np.array([cell]))[0])
