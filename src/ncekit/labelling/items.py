"""A probe on texts or images, and the classifier that it keeps."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ncekit import folder
from ncekit.data.labels import Rows
from ncekit.data.recordings import Floats
from ncekit.encoders.base import ItemModel
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.probe import Fit, Probe
from ncekit.evaluation.scores import TRAINED, ProbeScores, Question
from ncekit.evaluation.splits import Examples, make_split
from ncekit.export.writing import Exported
from ncekit.features.passes import Written
from ncekit.files import PathLike
from ncekit.labelling.head import Head
from ncekit.labelling.judge import Judge, check_values
from ncekit.progress import progress
from ncekit.settings.tables import DEFAULT_OPTIONS, TableOptions
from ncekit.settings.units import Unit

FitFor = Callable[[bool], Fit]
"""Gives the estimator's `Fit`, when told whether it is for a regression."""


class ItemClassifier:
    """Labels images, or lines of text. It comes from `ncekit.probe`, or from `ncekit.load`."""

    _sources: Sequence[Path] = ()
    """The folder and the labels that it was probed on, which saving must spare."""

    def __init__(self, fitted: ItemModel, head: Head, estimator: Any) -> None:
        self._fitted, self._head, self._judge = fitted, head, Judge(head, estimator)

    @property
    def classes_(self) -> Array | None:
        """The columns of `predict_proba`. None for a regression."""
        return self._judge.classes

    def predict(self, X: Any) -> Array:
        """A label, or a regression's value, for each item."""
        return self._judge.columns(self._judge.scores(self._fitted.rows(X)))["label"]

    def predict_proba(self, X: Any) -> Array:
        """(items, classes)."""
        self._judge.check_probabilities()
        return self._judge.scores(self._fitted.rows(X))

    def label(
        self,
        X: Any,
        output: PathLike,
        *,
        encoding: str | None = None,
        header_row: int | None = None,
        sheet: str | None = None,
        strict: bool = False,
        resume: bool = False,
    ) -> Written:
        """Stream labels, with paths and probabilities, to a .npz, .parquet or .csv file."""
        options = TableOptions(encoding, header_row=header_row, sheet=sheet)
        fitted, judge = self._fitted, self._judge
        fitted = fitted if options == DEFAULT_OPTIONS else fitted.reading(options)
        identity = repr(self._head) + judge.digest(fitted.width)

        def columns(rows: Floats) -> dict[str, Array]:
            # Not every estimator takes no rows.
            scores = judge.scores(rows if len(rows) else np.zeros((1, rows.shape[1]), np.float32))
            return judge.columns(scores[: len(rows)])

        return fitted.write(X, Path(output), columns, identity, strict, resume)

    def export(self, path: PathLike) -> Exported:
        """Write an ONNX file from images to their scores, and check it."""
        layers, name = self._judge.layers()
        return self._fitted.export(Path(path), layers, name, classes=self._head.classes)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, with the encoder inside, which `ncekit.load` reads."""
        folder.check_destination(Path(path), overwrite, self._sources)
        self._judge.save(self._fitted, Path(path), overwrite)

    @classmethod
    def _restore(cls, stored: folder.Stored, fitted: ItemModel) -> Self:
        head = stored.section("head", Head)
        return cls(fitted, head, Judge.stored_estimator(stored, head, fitted.width))


def compare(
    rows: Rows,
    contents: Sequence[Hashable],
    features: dict[str, tuple[Any, Fit]],
    question: Question,
    noun: str,
    classic: str,
) -> tuple[ProbeScores, Head, Any]:
    """Each set of features comes with its estimator. Equal `contents` stay on one side."""
    check_values(rows.values, rows.table.name, question.target, rows.regression)
    seen = dict[Hashable, int]()
    same = np.array([seen.setdefault(own, len(seen)) for own in contents])
    if len(seen) < 2:
        raise InputError(f"{rows.table.name}: every {noun} is the same. Label some that differ.")
    ends = np.zeros(len(same)), np.ones(len(same))
    examples = Examples(rows.values, np.arange(len(same)), same, *ends, rows.group, rows.test)
    split = make_split(examples, rows.regression, question.group, 1.0, noun)
    vectors, fit = features[TRAINED]
    test, trials = Probe(examples, split, rows.regression, fit), {}
    for name, (values, own) in features.items():
        with progress(f"Probing {name} features") as update:
            trials[name] = test.run(values, update, own)
    classes = None if rows.regression else np.unique(rows.values).tolist()
    scores = test.compare(question, trials, vectors, classic)
    return scores, Head(question.target, "c", Unit(), classes), fit(vectors, rows.values)
