"""Reading the data and the labels of the job, so that bad input fails before long work."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data import kinds
from ncekit.data.dataset import Dataset
from ncekit.data.frames import fill_unit
from ncekit.data.labels.columns import only_target
from ncekit.data.labels.examples import Examples, make_examples, unit_to_predict
from ncekit.data.labels.reading import Labels, read_labels
from ncekit.data.labels.table import LabelRequest
from ncekit.data.modality import Modality
from ncekit.data.options import ModalitySettings, given_options
from ncekit.data.recordings import Skips, find_files, list_files, paths_in
from ncekit.data.text.sources import is_text
from ncekit.data.units import Per, PerPrediction, Unit
from ncekit.encoders.opening import classic_encoder
from ncekit.errors import InputError, warn
from ncekit.evaluation.scores import Question
from ncekit.labelling.selection import make_task
from ncekit.labelling.task import Candidate
from ncekit.outputs.files import same_files
from ncekit.outputs.metrics import duration

# Stretches count as clips of one length if their quartiles are within this ratio.
SAME_LENGTH = 1.1


@dataclass(frozen=True)
class Inputs:
    """The data and the labels, both of which have been read once."""

    dataset: Dataset
    settings: ModalitySettings
    """How to read the data, with no column of labels among its input."""
    request: LabelRequest
    labels: Labels

    @property
    def modality(self) -> Modality:
        return self.dataset.modality

    @classmethod
    def read(
        cls, data: Any, labels: Any, request: LabelRequest, skips: Skips, guess_target: bool
    ) -> "Inputs":
        """With `guess_target`, labels that lack the target may have one other column instead."""
        if isinstance(labels, str | os.PathLike):
            list_files([labels])
        given = given_options(request.options)
        if is_listing := kinds.is_listing(labels, request):
            given = {name: x for name, x in given.items() if name not in ("header_row", "sheet")}
        settings = ModalitySettings(**given)
        kind, files = _kind_and_files(data, [Path(labels)] if is_listing else [], settings)
        whole = Dataset.read(files, settings, skips, kind)
        folders = [Path(x) for x in paths_in(data) or [] if Path(x).is_dir()]

        def attempt(request: LabelRequest) -> Inputs:
            modality = whole.modality.without([request.target, request.group or request.target])
            dataset = whole.read_by(modality)
            request, found = _read_labels(dataset, labels, request, folders)
            training = replace(settings, kind=kind.name(), **modality.reading_settings())
            return cls(dataset, training, request, found)

        try:
            return attempt(request)
        except InputError:
            if not guess_target or not (target := only_target(labels, request)):
                raise
        return attempt(replace(request, target=target))

    def question(self, unit: Unit, overlap: float | None) -> Question:
        request = self.request
        per: PerPrediction = "event" if request.background else unit.per
        return Question(request.target, per, "c", request.group, overlap, keep="best")

    def can_hold_out(self, question: Question, unit: Unit) -> bool:
        """Split the labels as `select` will, to meet its errors now, and tell if any is tested."""
        recordings = self.labels.recordings
        classic = classic_encoder().fit(self.modality, recordings)
        candidate = Candidate(classic, classic.title, recordings, None)
        return make_task(candidate, self.labels, question, unit, must_score=False).folds > 0

    def unit(self, per: Per | None, window: float | None) -> Unit:
        """Return what gets a label. By default, long labelled stretches are cut into windows."""
        if self.request.background:
            if per or self.labels.regression:
                raise InputError("--background finds events. Drop --per and --regression.")
            return Unit("window", window)
        if per or window:
            return Unit(per or "window", window)
        if self.labels.stretches is None:
            return Unit()
        examples = make_examples(self.labels, self.modality, Unit(), 1)
        usual = unit_to_predict(self.labels, examples, Unit(), self.modality).window
        default = fill_unit(Unit("window"), self.modality).window
        if usual and default and usual >= 2 * default and _vary_in_length(examples):
            warn(
                f"The labels cover stretches of about {duration(usual)}, so each window of "
                f"{duration(default)} gets a label. For another length, add --window."
            )
            return Unit("window", default)
        return Unit()


def _vary_in_length(examples: Examples) -> bool:
    low, high = np.quantile(examples.end - examples.start, [0.25, 0.75])
    return bool(high > SAME_LENGTH * low)


def _kind_and_files(
    data: Any, listings: list[Path], settings: ModalitySettings
) -> tuple[type[Modality], Any]:
    """Find the data's kind and its files, which a table that lists them isn't among."""
    paths = paths_in(data)
    if paths is None or is_text(data):
        return kinds.kind_of(data, settings), data
    if not (files := list_files(paths)):
        raise InputError(f"{paths[0]}: holds no files. Check the path.")
    apart = set(same_files(listings, files))
    if not (others := [x for x in files if x not in apart]):
        raise InputError(f"{listings[0]}: lists the data. As DATA, give the files or their folder.")
    kind = kinds.kind_of(others, settings)
    folders = [x for x in map(Path, paths) if x not in apart]
    return kind, [file for x in folders for file in find_files([x], kind.suffixes_in(x), apart)]


def _read_labels(
    dataset: Dataset, labels: Any, request: LabelRequest, folders: list[Path]
) -> tuple[LabelRequest, Labels]:
    """Read the labels. Recordings that aren't near them are sought in the data's folders."""
    reading = dataset.modality, dataset.skips, dataset.recordings
    try:
        return request, read_labels(labels, request, *reading)
    except InputError:
        for folder in [] if request.recordings else folders:
            with suppress(InputError):
                there = replace(request, recordings=folder)
                return there, read_labels(labels, there, *reading)
        raise
