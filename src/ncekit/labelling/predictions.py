"""The table of predictions that `label` makes, in which the user's own labels stand."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from ncekit.data.dataset import Dataset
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
    """Put the user's labels in place of the classifier's. The probabilities stay the latter's."""
    if values.dtype.kind == "f":
        columns["label"] = columns["label"].astype(float)
    rows = np.flatnonzero(is_given)
    for row, value in zip(rows, values.tolist(), strict=True):
        if "probability" in columns and value != columns["label"][row]:
            said, own = columns["probability"][row], columns.get(f"{CLASS_PREFIX}{value}")
            most = min(said, 1 - said)
            columns["probability"][row] = most if own is None else min(most, own[row])
    columns["label"][rows] = values
    columns["given"] = is_given
