"""A probe kept for use: an encoder and the estimator on top of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from ncekit import folder
from ncekit.data.readouts import Reading
from ncekit.data.recordings import Recording, Skips
from ncekit.encoders.stream import Stream
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.export.writing import Exported
from ncekit.features.annotations import events_output
from ncekit.features.destinations import TableOutput
from ncekit.features.passes import Parts, Written
from ncekit.files import PathLike
from ncekit.labelling.head import Head
from ncekit.labelling.labeller import Labeller
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.settings.rules import check
from ncekit.settings.tables import DateOrder, TableOptions
from ncekit.settings.units import Format, Per, PerPrediction


@dataclass(frozen=True)
class Event:
    path: str
    recording: str | None
    """Its name, in a file that holds many."""
    start: float
    end: float
    label: int | str
    probability: float


class Classifier:
    """Labels recordings. It comes from `ncekit.probe`, or from `ncekit.load`.

    `per`, `window` and `hop` default to the unit that it was probed on. One that was probed with
    `background` is a detector: `label` then writes events, and `predict` is for each item.
    """

    _sources: Sequence[Path] = ()
    """The folder and the labels that it was probed on, which saving must spare."""

    def __init__(self, fitted: CPCEncoder, head: Head, estimator: Any) -> None:
        self._fitted, self._head, self._labeller = fitted, head, Labeller(head, estimator, fitted)

    @property
    def classes_(self) -> Array | None:
        """The columns of `predict_proba`. None for a regression."""
        return self._labeller.classes

    @property
    def threshold_(self) -> float | None:
        """A detector's."""
        return self._head.threshold

    @property
    def rate_(self) -> float:
        return self._fitted.plan.domain.rate

    @property
    def module_(self) -> nn.Module:
        return self._fitted.objective.network

    def predict(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """A label, or a regression's value, for each row."""
        return self._labeller.columns(self._scores(X, per, window, hop))["label"]

    def predict_proba(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """(rows, classes)."""
        self._labeller.check_probabilities()
        return self._scores(X, per, window, hop)

    def events(self, X: Any, *, threshold: float | None = None) -> list[Event]:
        """The likeliest first."""
        finder = self._labeller.for_events(None, threshold)
        recordings = self._fitted.index(X, skips := Skips(strict=True))
        events = [
            Event(recordings[number].name, recordings[number].part, *row)
            for number, columns in finder.columns(recordings, skips)
            for row in zip(*(x.tolist() for x in columns.values()), strict=True)
        ]
        return sorted(events, key=lambda event: -event.probability)

    def label(
        self,
        X: Any,
        output: PathLike,
        *,
        per: PerPrediction | None = None,
        window: float | None = None,
        hop: float | None = None,
        threshold: float | None = None,
        format: Format | None = None,
        encoding: str | None = None,
        date_order: DateOrder | None = None,
        header_row: int | None = None,
        sheet: str | None = None,
        strict: bool = False,
        resume: bool = False,
        overwrite: bool = False,
    ) -> Written:
        """Stream labels, with paths, times and probabilities, to a .npz, .parquet or .csv file.

        Events can also go to Audacity or Raven: to a .txt file or, with `format`, to a folder.
        """
        check("per", per, PerPrediction | None)
        check("format", format, Format | None)
        path, head = Path(output), self._head
        annotating = format is not None or path.suffix.lower() == ".txt"
        if per == "event" or (per is None and (annotating or head.threshold is not None)):
            if hop:
                raise InputError("hop doesn't apply per event. Drop it, or add --per window.")
            columns = self._labeller.for_events(window, threshold).columns
            band = self._fitted.plan.domain.hearing
            destination = events_output(path, format, head.target, band, overwrite)
        elif annotating:
            raise InputError(f"{path}: Audacity and Raven files hold events. Use --per event.")
        else:
            labeller, destination = self._labeller.at(threshold), TableOutput(path)
            unit = labeller.unit(per, window, hop)

            def columns(recordings: Sequence[Recording], skips: Skips) -> Parts:
                rows = labeller.rows(recordings, skips, unit)
                return (x.named(**labeller.columns(x.values)) for x in rows)

        identity = repr(
            (
                self._labeller.digest(_width(self._fitted, head)),
                head,
                per,
                window,
                hop,
                threshold,
                annotating,
            )
        )
        fitted = self._fitted.reading(TableOptions(encoding, date_order, header_row, sheet))
        return fitted.write(X, destination, columns, identity, strict, resume)

    def stream(self, rate: float | None = None) -> Stream:
        """For live input at `rate`, or else at the model's: scores, frame by frame."""
        own = self._labeller
        return Stream(self._fitted, rate, self._head.features, own.readout, own.scores)

    def export(self, path: PathLike) -> Exported:
        """Write an ONNX file from samples to each frame's scores, and check it."""
        head, readout = self._head, self._labeller.readout
        layers, name = self._labeller.layers()

        def finish(features: Array) -> Array:
            return self._labeller.scores(readout(features, Reading(readout).state)[0])

        after = [readout, *layers]
        notes = {"lag": readout.lag, "classes": head.classes, "threshold": head.threshold}
        return self._fitted.export(Path(path), head.features, after, finish, name, **notes)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, with the encoder inside, which `ncekit.load` reads."""
        folder.check_destination(Path(path), overwrite, self._sources)
        self._labeller.save(self._fitted, Path(path), overwrite)

    @classmethod
    def _restore(cls, stored: folder.Stored, fitted: CPCEncoder) -> Self:
        head = stored.section("head", Head)
        return cls(fitted, head, Labeller.stored_estimator(stored, head, _width(fitted, head)))

    def _scores(self, X: Any, per: Per | None, window: float | None, hop: float | None) -> Array:
        if str(per) == "event":
            raise InputError("Events have times as well as labels. Use events(X).")
        unit, skips = self._labeller.unit(per, window, hop), Skips(strict=True)
        parts = self._labeller.rows(self._fitted.index(X, skips), skips, unit)
        return np.concatenate([rows.values for rows in parts])


def _width(fitted: CPCEncoder, head: Head) -> int:
    return fitted.width(head.features) * (1 if head.unit.per == "frame" else 2)
