"""The table of predictions that `label` makes, in which the user's own labels stand."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from ncekit.data.dataset import Dataset
from ncekit.data.labels import sets
from ncekit.data.labels.coverage import UNLABELLED, Coverage
from ncekit.data.labels.reading import Labels
from ncekit.data.recordings import Ints, Recording
from ncekit.evaluation.intervals import Array
from ncekit.labelling.classifier import Classifier
from ncekit.labelling.head import CLASS_PREFIX
from ncekit.outputs.tables import Columns

PLACES = "row", "time", "start", "end"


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

        coverage, contents = Coverage(labels, dataset.modality), defaultdict(list)
        for recording, rows in _by_recording(columns, dataset):
            times = {name: columns[name][rows] for name in PLACES if name in columns}
            given[rows] = coverage.labels_at(coverage.spots_at(recording, times))
            held, numbers = coverage.held(recording), times.get("row", np.zeros(1, int))
            for name, values in dataset.modality.contents(held, numbers).items():
                contents[name].append(values)
        _overrule(columns, given != UNLABELLED, labels.values[given[given != UNLABELLED]])
        columns |= {name: np.concatenate(parts) for name, parts in contents.items()}
        return cls(columns, given, written.skipped)


def _by_recording(columns: Columns, dataset: Dataset) -> Iterator[tuple[Recording, slice]]:
    """Yield each recording with its rows, which are consecutive."""
    known, first = {(x.name, x.part or ""): x for x in dataset.recordings}, 0
    parts = columns.get("recording", np.full(len(columns["path"]), ""))
    for (name, part), rows in groupby(zip(columns["path"], parts.tolist(), strict=True)):
        yield known[name, part], slice(first, first := first + sum(1 for _ in rows))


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
            column[is_given] = np.array([named in (x, *sets.split(x)) for x in names], bool)[which]
    columns["given"] = is_given
