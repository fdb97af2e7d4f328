"""Events, as a table ranked for review or as files that Audacity or Raven opens."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ncekit.data.labels import formats
from ncekit.data.labels.formats import Band
from ncekit.data.recordings import shown
from ncekit.data.tables import cells
from ncekit.data.units import Format
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.spool import SpooledTable
from ncekit.errors import InputError
from ncekit.outputs.tables import Columns, InMemoryTable, escape_formulas

ENDINGS = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}


class RankedOutput(TableOutput):
    """A table of events, in order of falling probability."""

    def write(self, table: SpooledTable) -> None:
        order = _by_falling_probability(columns := table.whole())
        self._write_table(InMemoryTable({x: y[order] for x, y in columns.items()}))


class AnnotationOutput(TableOutput):
    """Events for Audacity or Raven: one .txt file, or a folder with one for each recording.

    An event gets the frequencies that `bands` has for its label. Raven needs some, so others get
    all of `hearing`.
    """

    def __init__(
        self,
        path: Path,
        form: Format,
        target: str,
        hearing: Band,
        bands: Mapping[str, Band],
        overwrite: bool,
    ) -> None:
        super().__init__(path, overwrite)
        self.form, self.hearing, self.bands = form, hearing, bands
        taken = {*map(cells.key, formats.HEADER), "probability"}
        self.target = "label" if cells.key(target) in taken else _one_line(target)
        self.files: dict[str, Path] = {}
        self.sources: dict[str, Path] = {}

    @property
    def identity(self) -> str:
        """The format and, for Raven, the recordings' whole paths, which its tables hold."""
        return repr((self.form, self.sources if self.form == "raven" else None))

    def earlier(self, inputs: Sequence[Path]) -> list[Path]:
        if self.path.suffix.lower() == ".txt":
            return [self.path]
        recordings = [x for x in inputs if not x.name.endswith(ENDINGS[self.form])]
        return list(self._mirror_paths(_absolute_paths(recordings)).values()) if recordings else []

    def targets(self, inputs: Sequence[Path]) -> list[Path]:
        if not inputs:
            raise InputError("Annotations belong to files. For arrays, write a .csv.")
        self.sources = _absolute_paths(inputs)
        if self.path.suffix.lower() == ".txt":
            if self.form == "audacity" and len(inputs) > 1:
                raise InputError(
                    f"{self.path}: Audacity's labels are for one recording. Name a folder and "
                    "add --format audacity, or end the name in .selections.txt for Raven."
                )
            self.files = dict.fromkeys(self.sources, self.path)
        elif self.path.is_file() or self.path.suffix.lower() in (".csv", ".npz", ".parquet"):
            raise InputError(f"{self.path}: with --format, name a folder or a .txt file.")
        else:
            self.files = self._mirror_paths(self.sources)
        return list(self.files.values())

    def write(self, table: SpooledTable) -> None:
        events, places = table.whole(), table.places
        if len({x.name for x in places}) < len({(x.name, x.part) for x in places}):
            raise InputError("Annotations are for files of one recording each. Write a .csv.")
        owners = np.arange(len(places)).repeat(table.counts)
        names, which = np.unique(events["label"].astype(str), return_inverse=True)
        labels = escape_formulas(np.array([_one_line(x) for x in names], str))[which]
        bands = [self.bands.get(name) for name in names]
        rows: dict[Path, list[int]] = {self.files[x.name]: [] for x in places}
        for row in _by_falling_probability(events) if self.form == "raven" else range(len(owners)):
            rows[self.files[places[owners[row]].name]].append(row)
        # In one table, Raven counts time through all the files, as if opened in this order.
        before = np.cumsum([0, *(x.seconds for x in places)]) * (len(rows) == 1)

        def selection(row: int) -> dict[str, object]:
            source, offset = self.sources[places[owners[row]].name], before[owners[row]]
            low, high = bands[which[row]] or self.hearing
            return {
                formats.BEGIN: offset + events["start"][row],
                formats.END: offset + events["end"][row],
                formats.LOW: float(low),
                formats.HIGH: float(high),
                formats.FILE: escape_formulas(np.array([_one_line(shown(Path(source.name)))]))[0],
                formats.PATH: _one_line(shown(source)),
                formats.OFFSET: events["start"][row],
                self.target: labels[row],
                "Probability": float(events["probability"][row]),
            }

        for path, numbers in rows.items():
            if self.form == "raven":
                text = formats.write_raven(map(selection, numbers), [self.target, "Probability"])
            else:
                text = formats.write_audacity(
                    (events["start"][n], events["end"][n], labels[n], bands[which[n]])
                    for n in numbers
                )
            self.outputs[path].write(text.encode())

    def _mirror_paths(self, sources: dict[str, Path]) -> dict[str, Path]:
        """Give each recording an output file, in folders like the recordings' own.

        Two recordings that differ only in their suffix keep it.
        """
        root = os.path.commonpath([x.parent for x in sources.values()])
        # Many disks take A.txt and a.txt for one file.
        stem = {x: str(x.with_suffix("")).casefold() for x in sources.values()}
        counts = Counter(stem.values())
        return {
            name: self.path
            / x.parent.relative_to(root)
            / ((x.name if counts[stem[x]] > 1 else x.stem) + ENDINGS[self.form])
            for name, x in sources.items()
        }


def events_output(
    path: Path,
    form: Format | None,
    target: str,
    hearing: Band,
    bands: Mapping[str, Band],
    overwrite: bool,
) -> TableOutput:
    """Choose the kind of output for events, by `form` or else by the path's ending."""
    if form is None and path.suffix.lower() == ".txt":
        form = "raven" if path.stem.lower().endswith("selections") else "audacity"
    if form is None:
        return RankedOutput(path, overwrite)
    return AnnotationOutput(path, form, target, hearing, bands, overwrite)


def _absolute_paths(files: Sequence[Path]) -> dict[str, Path]:
    return {shown(file): Path(os.path.abspath(file)) for file in files}  # noqa: PTH100


def _by_falling_probability(events: Columns) -> list[int]:
    return list((-events["probability"]).argsort(kind="stable"))


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)
