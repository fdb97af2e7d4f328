"""The classifier that a probe gives, for any kind of data and any encoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ncekit import catalogue
from ncekit.data.dataset import Dataset
from ncekit.data.frames import PooledRows, fill_unit, pool_rows
from ncekit.data.options import DateOrder, TableOptions, checked_options, given_options
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.sequence_modality import in_time
from ncekit.data.units import Format, Per, PerPrediction, Unit
from ncekit.encoders.base import Encoder
from ncekit.encoders.destinations import TableOutput, events_output
from ncekit.encoders.opening import UnfittedEncoder, is_name, open_encoder, restore_encoder
from ncekit.encoders.passes import Compute, Parts, Written, write_rows
from ncekit.encoders.sequences import Engine
from ncekit.encoders.store import blocks_of, rows_of
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.labelling.head import Head, HeadConfig, MultiLabelHead, read_out
from ncekit.labelling.peaks import EventFinder
from ncekit.outputs import folder
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.settings import check

if TYPE_CHECKING:
    from torch import nn

    from ncekit.encoders.export import Exported
    from ncekit.encoders.stream import Stream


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
    `label` then writes events, and `predict` names the classes in each item, joined by `;`.
    """

    def __init__(self, encoder: Encoder, head: Head, sources: Sequence[Path] = ()) -> None:
        """`sources` are the folders and labels that it was made from, which saving must spare."""
        self._encoder, self._head, self._sources = encoder, head, sources

    @property
    def classes_(self) -> Array | None:
        """The columns of `predict_proba`, or None for a regression."""
        return None if self._head.classes is None else np.array(self._head.classes)

    @property
    def threshold_(self) -> float | None:
        """The lowest of `thresholds_`, below which a detector reports no event of any class."""
        return self._head.threshold

    @property
    def thresholds_(self) -> dict[str, float] | None:
        """The probability from which a detector reports each class, or None for other classifiers.

        They are in the order of `classes_`, whose first, the background, has none.
        """
        return self._head.class_thresholds or None

    @property
    def rate_(self) -> float:
        """The samples a second that a classifier of sound or series takes."""
        return in_time(self._encoder.modality, "A sample rate").rate

    @property
    def module_(self) -> "nn.Module":
        """The encoder's network."""
        return self._encoder.module

    def predict(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """Return a label, or a regression's value, for each item, window or frame.

        Where an item can have several classes, a label joins them with `;`, or is `none`.
        """
        scores = self._scores(X, per, window, hop)
        return self._head.for_unit(self._unit(per, window, hop)).columns(scores)["label"]

    def predict_proba(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """Return each class's probability for each item, window or frame, as (rows, classes)."""
        if not self._head.has_probabilities:
            raise InputError("This estimator gives no probabilities. Use predict.")
        return self._scores(X, per, window, hop)

    def events(self, X: Any, *, threshold: float | None = None) -> list[Event]:
        """Find events in sound or series, and return them in order of falling probability."""
        finder = EventFinder.of(self._encoder, self._head, None, threshold)
        recordings = self._encoder.index(X, skips := Skips(strict=True))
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
        destination, columns = self._output_and_columns(
            Path(output), per, window, hop, threshold, format, overwrite
        )
        encoder, asked = self._encoder, (per, window, hop, threshold, type(destination).__name__)
        identity = self._head.fingerprint(encoder) + repr(asked)
        options = checked_options(
            TableOptions,
            encoding=encoding,
            date_order=date_order,
            header_row=header_row,
            sheet=sheet,
        )
        options = options if given_options(options) else encoder.options
        return write_rows(
            encoder.modality, options, X, destination, columns, identity, strict, resume
        )

    def stream(self, rate: float | None = None, *, engine: Engine = "torch") -> "Stream":
        """Begin to score live sound or series, frame by frame.

        Args:
            rate: The input's samples a second. Default: the model's.
            engine: "onnx" is quicker on small chunks, and needs the extra of that name.
        """
        from ncekit.encoders.stream import Stream

        encoder, head = self._encoder, self._head
        return Stream(encoder, rate, engine, head.readout(encoder), head.scores)

    def export(self, path: PathLike, *, overwrite: bool = False) -> "Exported":
        """Write and check an ONNX file, from samples or images to their scores."""
        encoder, head = self._encoder, self._head
        name = "probability" if head.classes else "value"
        notes: dict[str, Any] = {"classes": head.classes, "threshold": head.threshold}
        if head.is_detector:
            notes["thresholds"] = head.class_thresholds
        if head.several:
            notes["several"] = True
        return encoder.export(
            Output.claim(path, overwrite), name, head.layers(), head.readout(encoder), **notes
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, with the encoder inside, which `ncekit.load` reads."""
        folder.check_destination(path := Path(path), overwrite, self._sources)
        config = {"model": folder.CLASSIFIER, "head": self._head.config}
        weights = self._head.weights()
        with folder.claim(path, overwrite):
            self._encoder.store(path, config, weights)

    def _label_dataset(self, dataset: Dataset, path: Path) -> Written:
        """Do as `label` with its defaults, on data whose recordings have been found already."""
        modality, (output, columns) = self._encoder.modality, self._output_and_columns(path)
        return write_rows(
            modality,
            dataset.options,
            dataset.data,
            output,
            columns,
            identity=None,
            strict=dataset.skips.strict,
            known=dataset.recordings if modality.reads_like(dataset.modality) else (),
        )

    def _output_and_columns(
        self,
        path: Path,
        per: PerPrediction | None = None,
        window: float | None = None,
        hop: float | None = None,
        threshold: float | None = None,
        format: Format | None = None,
        overwrite: bool = False,
    ) -> tuple[TableOutput, Compute]:
        """Return the output of `label`, and what computes its rows from recordings."""
        annotating, head = format is not None or path.suffix.lower() == ".txt", self._head
        if per == "event" or (per is None and (annotating or head.is_detector)):
            if hop:
                raise InputError("hop doesn't apply per event. Drop it, or add --per window.")
            finder = EventFinder.of(self._encoder, head, window, threshold)
            about = head.target, finder.modality.hearing, head.bands
            return events_output(path, format, *about, overwrite), finder.columns
        if annotating:
            raise InputError(f"{path}: Audacity and Raven files hold events. Use --per event.")
        head, unit = head.at(threshold), self._unit(per, window, hop)

        def columns(recordings: Sequence[Recording], skips: Skips) -> Parts:
            rows = self._rows(recordings, skips, unit, head.scores_and_flags)
            return (x.named(**head.for_unit(unit).columns(x.values)) for x in rows)

        return TableOutput(path, overwrite), columns

    def _scores(self, X: Any, per: Per | None, window: float | None, hop: float | None) -> Array:
        if str(per) == "event":
            raise InputError("Events have times as well as labels. Use events(X).")
        unit, skips = self._unit(per, window, hop), Skips(strict=True)
        parts = self._rows(self._encoder.index(X, skips), skips, unit, self._head.scores)
        return np.concatenate([rows.values for rows in parts])

    def _unit(self, per: Per | None, window: float | None, hop: float | None) -> Unit:
        """Return the unit that was asked for, with the probed one's values as defaults."""
        probed = self._head.unit
        per = per or ("item" if self._head.is_detector else probed.per)
        if per == "window" and not window:
            window, hop = probed.window, hop or probed.hop
        unit = fill_unit(Unit(per, window, hop), self._encoder.modality)
        if per == "frame" and probed.per == "item":
            raise InputError(
                "This classifier was probed on items, so it can't label frames. "
                "Use --per window, or probe again with --per frame."
            )
        return unit

    def _rows(
        self,
        recordings: Sequence[Recording],
        skips: Skips,
        unit: Unit,
        score: Callable[[Floats], Floats],
    ) -> Iterator[PooledRows]:
        """Score each unit: as a whole, or by pooling the scores of its frames."""
        encoder, head = self._encoder, self._head
        if not head.is_detector and "frame" not in (unit.per, head.unit.per):
            rows = rows_of(encoder, recordings, skips, unit)
            return (replace(x, values=score(x.values)) for x in rows)
        modality = in_time(encoder.modality, "Scoring frames")
        pooled = read_out(blocks_of(encoder, recordings, skips), head.readout(encoder))
        frames = (block.holding(score(block.values)) for block in pooled)
        return pool_rows(frames, recordings, unit, modality, head.pool, bool(head.thresholds))


def load_classifier(path: PathLike, device: str) -> Classifier:
    """Open a classifier's folder, and refuse any other SOURCE."""
    if is_name(path) or (stored := folder.read(Path(path))).kind != folder.CLASSIFIER:
        if not is_name(path):
            open_encoder(path, "cpu")  # A model without features gets other advice.
        raise InputError(
            f"{path}: is a model with no labels yet. Make a classifier first: "
            f"ncekit probe {path} LABELS --target COLUMN -o CLASSIFIER"
        )
    return restore_classifier(stored, device)


def restore_classifier(stored: folder.StoredModel, device: str, **modules: Any) -> Classifier:
    if isinstance(encoder := restore_encoder(stored, device, **modules), UnfittedEncoder):
        raise folder.damaged(stored.path / folder.CONFIG, "it has no encoder")
    config = stored.section("head", HeadConfig)
    plain = MultiLabelHead if config.several else Head
    kind = plain if config.threshold is None else catalogue.find(catalogue.DETECTOR_HEAD)
    encoder = encoder.select(config.features)
    return Classifier(encoder, kind.restore(config, stored, encoder))
