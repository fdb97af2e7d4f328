"""The table of predictions that `label` makes, in which the user's own labels stand."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from ncekit.data.dataset import Dataset
from ncekit.data.labels.entries import Spot
from ncekit.data.labels.reading import Labels
from ncekit.data.recordings import Ints, Numbers, Recording, file_key, shown
from ncekit.evaluation.intervals import Array
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.head import CLASS_PREFIX
from ncekit.outputs.report.previews import Place
from ncekit.outputs.tables import Columns

UNLABELLED = -1


@dataclass(frozen=True)
class Predictions:
    """A row for each item, window, frame or event of the data."""

    columns: Columns
    given: Ints
    """For each, the row of the labels that covers it, or `UNLABELLED`."""
    skipped: list[str]

    @classmethod
    def of(
        cls, classifier: Classifier, dataset: Dataset, labels: Labels, scratch: Path
    ) -> "Predictions":
        """Classify the data, by way of a file in `scratch`."""
        from pyarrow import parquet

        written = classifier._label_dataset(dataset, path := scratch / "predictions.parquet")
        table = parquet.read_table(path)
        path.unlink()
        columns: Columns = {name: table[name].to_numpy().copy() for name in table.column_names}
        if "recording" in columns:
            columns["recording"] = columns["recording"].astype(str)
        given = np.full(len(table), UNLABELLED)
        if classifier.threshold_ is not None:  # An event isn't a mark, even where they meet.
            return cls(columns, given, written.skipped)

        modality, spots, contents = dataset.modality, _labelled_spots(labels), defaultdict(list)
        for recording, rows in _by_recording(columns, dataset):
            recording = modality.held(recording)
            numbers = columns["row"][rows] if "row" in columns else np.zeros(1, int)
            for name, values in modality.contents(recording, numbers).items():
                contents[name].append(values)
            places = [Place(row=x) for x in numbers.tolist()]
            covering = [spots.get(x[:2], []) for x in modality.spots(recording, places)]
            if modality.IS_TIMED:
                given[rows] = _covering(covering[0], *_times(columns, rows, recording))
            else:
                given[rows] = [x[-1][0] if x else UNLABELLED for x in covering]
        _overrule(columns, given != UNLABELLED, labels.values[given[given != UNLABELLED]])
        columns |= {name: np.concatenate(parts) for name, parts in contents.items()}
        return cls(columns, given, written.skipped)

    def table(self) -> pa.Table:
        return pa.table(
            {
                name: pa.array(x, pa.string() if x.dtype == object else None)
                for name, x in self.columns.items()
            }
        )


def _labelled_spots(labels: Labels) -> dict[tuple[str, str], list[tuple[int, Spot]]]:
    """List the labels of each recording, image or line, with their rows."""
    if (stretches := labels.stretches) is not None:
        names = [(file_key(x.name), x.part or "") for x in labels.recordings] + [("", "")]
        spots = [Spot(*names[int(x)], a, b) for x, a, b in zip(*stretches, strict=True)]
    elif labels.files:
        files = [file_key(shown(file)) for file in labels.files]
        spots = [Spot(files[x], part) for x, part in zip(labels.file, labels.part, strict=True)]
    else:
        places = [Place(row=row) for row in range(len(labels.values))]
        spots = labels.dataset.modality.spots(labels.recordings[0], places)
    found = defaultdict(list)
    for row, spot in enumerate(spots):
        found[spot[:2]].append((row, spot))
    return found


def _by_recording(columns: Columns, dataset: Dataset) -> Iterator[tuple[Recording, slice]]:
    """Yield each recording with its rows, which are consecutive."""
    known, first = {(x.name, x.part or ""): x for x in dataset.recordings}, 0
    parts = columns.get("recording", np.full(len(columns["path"]), ""))
    for (name, part), rows in groupby(zip(columns["path"], parts.tolist(), strict=True)):
        yield known[name, part], slice(first, first := first + sum(1 for _ in rows))


def _times(columns: Columns, rows: slice, recording: Recording) -> tuple[Numbers, Numbers]:
    """Return where these rows start and end. A frame is a moment."""
    if "start" in columns:
        return columns["start"][rows], columns["end"][rows]
    if "time" in columns:
        return columns["time"][rows], columns["time"][rows]
    return np.zeros(rows.stop - rows.start), np.full(rows.stop - rows.start, recording.seconds)


def _covering(labelled: list[tuple[int, Spot]], starts: Numbers, ends: Numbers) -> Ints:
    """Find a label that covers over half of each span, for spans in order of time."""
    found, middles = np.full(len(starts), UNLABELLED), (starts + ends) / 2
    for row, spot in labelled:
        near = np.arange(*middles.searchsorted([spot.start, spot.end]))
        shared = np.minimum(ends[near], spot.end) - np.maximum(starts[near], spot.start)
        found[near[2 * shared >= (ends - starts)[near]]] = row
    return found


def _overrule(columns: Columns, is_given: Array, values: Array) -> None:
    """Put the user's labels in place of the classifier's, as certain."""
    if values.dtype.kind == "f":
        columns["label"] = columns["label"].astype(float)
    columns["label"][is_given] = values
    names, which = np.unique(values.astype(str), return_inverse=True)
    for name, column in columns.items():
        if name == "probability":
            column[is_given] = 1
        elif name.startswith(CLASS_PREFIX):
            named = name.removeprefix(CLASS_PREFIX)
            column[is_given] = np.array([named in (x, *x.split(";")) for x in names], bool)[which]
    columns["given"] = is_given
