"""The classifier that a probe gives, for any kind of data and any encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ncekit.data.options import DateOrder, TableOptions
from ncekit.data.recordings import Recording, Skips
from ncekit.data.units import Format, Per, PerPrediction
from ncekit.encoders.export import Exported
from ncekit.encoders.passes.annotations import events_output
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.passes import Parts, Written
from ncekit.encoders.passes.writing import write_rows
from ncekit.encoders.stream import Engine, Stream
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.labelling.predictor import Predictor
from ncekit.outputs import folder
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.settings import check


@dataclass(frozen=True)
class Event:
    """A stretch of a recording in which a classifier found something. Times are in seconds."""

    path: str
    recording: str | None
    """Its name, in a file that holds many."""
    start: float
    end: float
    label: int | str
    probability: float


class Classifier:
    """Labels recordings, images or lines of text. It comes from `label`, `probe` or `load`.

    `X` is any data that the probed model takes. For sound and series, `per`, `window` and `hop`
    default to the unit that it was probed on. One that was probed with `background` is a detector:
    `label` then writes events, and `predict` is for each item.
    """

    def __init__(self, predictor: Predictor, sources: Sequence[Path] = ()) -> None:
        """`sources` are the folders and labels that it was made from, which saving must spare."""
        self._predictor, self._sources = predictor, sources

    @property
    def classes_(self) -> Array | None:
        """The columns of `predict_proba`, or None for a regression."""
        return self._predictor.classes

    @property
    def threshold_(self) -> float | None:
        """The probability from which a detector reports an event, or None for other classifiers."""
        return self._predictor.head.threshold

    @property
    def rate_(self) -> float:
        """The samples a second that a classifier of sound or series takes."""
        return self._predictor.sequences.rate

    @property
    def module_(self) -> nn.Module:
        """The encoder's network."""
        return self._predictor.encoder.module

    def predict(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """Return a label, or a regression's value, for each item, window or frame."""
        return self._predictor.columns(self._scores(X, per, window, hop))["label"]

    def predict_proba(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """Return each class's probability for each item, window or frame, as (rows, classes)."""
        if not self._predictor.has_probabilities:
            raise InputError("This estimator gives no probabilities. Use predict.")
        return self._scores(X, per, window, hop)

    def events(self, X: Any, *, threshold: float | None = None) -> list[Event]:
        """Find events in sound or series, and return them in order of falling probability."""
        finder = self._predictor.event_finder(None, threshold)
        recordings = self._predictor.encoder.index(X, skips := Skips(strict=True))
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
        """Write labels, with paths, times and probabilities, to a .npz, .parquet or .csv file.

        This is `ncekit predict`, whose flags are the arguments, and it runs in bounded memory.
        Events can also go to Audacity or Raven: to a .txt file or, with `format`, to a folder.
        """
        check("per", per, PerPrediction | None)
        check("format", format, Format | None)
        path, predictor, head = Path(output), self._predictor, self._predictor.head
        annotating = format is not None or path.suffix.lower() == ".txt"
        if per == "event" or (per is None and (annotating or head.threshold is not None)):
            if hop:
                raise InputError("hop doesn't apply per event. Drop it, or add --per window.")
            columns = predictor.event_finder(window, threshold).columns
            hearing = predictor.sequences.hearing
            destination = events_output(path, format, head.target, hearing, head.bands, overwrite)
        elif annotating:
            raise InputError(f"{path}: Audacity and Raven files hold events. Use --per event.")
        else:
            predictor, destination = predictor.at(threshold), TableOutput(path, overwrite)
            unit = predictor.unit(per, window, hop)

            def columns(recordings: Sequence[Recording], skips: Skips) -> Parts:
                rows = predictor.rows(recordings, skips, unit, flag=True)
                return (x.named(**predictor.columns(x.values)) for x in rows)

        identity = predictor.fingerprint() + repr((per, window, hop, threshold, annotating))
        options, encoder = (
            TableOptions.checked(
                encoding=encoding, date_order=date_order, header_row=header_row, sheet=sheet
            ),
            predictor.encoder,
        )
        options = options if options.given() else encoder.options
        return write_rows(
            encoder.modality, options, X, destination, columns, identity, strict, resume
        )

    def stream(self, rate: float | None = None, *, engine: Engine = "torch") -> Stream:
        """Begin to score live sound or series, frame by frame.

        Args:
            rate: The input's samples a second. Default: the model's.
            engine: "onnx" is quicker on small chunks, and needs the extra of that name.
        """
        predictor = self._predictor
        return Stream(predictor.encoder, rate, engine, predictor.pooling(), predictor.scores)

    def export(self, path: PathLike, *, overwrite: bool = False) -> Exported:
        """Write and check an ONNX file, from samples or images to their scores."""
        predictor, head = self._predictor, self._predictor.head
        name = "probability" if head.classes else "value"
        notes = {"classes": head.classes, "threshold": head.threshold}
        return predictor.encoder.export(
            Output.claim(path, overwrite), name, predictor.layers(), predictor.pooling(), **notes
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, with the encoder inside, which `ncekit.load` reads."""
        folder.check_destination(path := Path(path), overwrite, self._sources)
        config = {"model": folder.CLASSIFIER, "head": self._predictor.head}
        weights = self._predictor.weights()
        with folder.claim(path, overwrite):
            self._predictor.encoder.store(path, config, weights)

    def _scores(self, X: Any, per: Per | None, window: float | None, hop: float | None) -> Array:
        if str(per) == "event":
            raise InputError("Events have times as well as labels. Use events(X).")
        unit, skips = self._predictor.unit(per, window, hop), Skips(strict=True)
        parts = self._predictor.rows(self._predictor.encoder.index(X, skips), skips, unit)
        return np.concatenate([rows.values for rows in parts])
