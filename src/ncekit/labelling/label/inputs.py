"""Reading the data and the labels of the job, so that bad input fails before long work."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data import kinds
from ncekit.data.labels.table import LabelRequest
from ncekit.data.labels.targets import only_target
from ncekit.data.modality import Labelled, Modality
from ncekit.data.options import ModalitySettings
from ncekit.data.recordings import Recording, Skips, find_files, list_files, paths_in
from ncekit.data.text.sources import is_text
from ncekit.data.units import Per, Unit
from ncekit.encoders.classic_settings import ClassicSettings
from ncekit.encoders.sources import Named
from ncekit.errors import InputError, warn
from ncekit.evaluation.scores import Question
from ncekit.evaluation.splits import Examples
from ncekit.events.task import Detection
from ncekit.labelling.classification import Classification
from ncekit.labelling.task import Candidate
from ncekit.outputs.files import same_files
from ncekit.outputs.metrics import duration

# Stretches count as clips of one length if their quartiles are within this ratio.
SAME_LENGTH = 1.1


@dataclass(frozen=True)
class Inputs:
    """The data and the labels, both of which have been read once."""

    data: Any
    """The data's files, or else the data as it was given."""
    modality: Modality
    recordings: list[Recording]
    settings: ModalitySettings
    """How to read the data, with no column of labels among its input."""
    labels: Any
    request: LabelRequest
    labelled: Labelled

    @classmethod
    def read(
        cls, data: Any, labels: Any, request: LabelRequest, skips: Skips, guess_target: bool
    ) -> "Inputs":
        """With `guess_target`, labels that lack the target may have one other column instead."""
        if isinstance(labels, str | os.PathLike):
            list_files([labels])
        given = request.options.given()
        if kinds.is_listing(labels, request):
            given = {name: x for name, x in given.items() if name not in ("header_row", "sheet")}
        settings = ModalitySettings(**given)
        kind, files = _kind_and_files(data, labels, request, settings)
        kinds.check_settings(kind, settings)
        whole, recordings = kind.from_data(settings, files, skips)
        folders = [Path(x) for x in paths_in(data) or [] if Path(x).is_dir()]

        def attempt(request: LabelRequest) -> Inputs:
            modality = whole.without([request.target, request.group or request.target])
            request, labelled = _read_labels(modality, labels, request, skips, folders)
            own = replace(settings, kind=kind.name(), **modality.reading_settings())
            return cls(files, modality, recordings, own, labels, request, labelled)

        try:
            return attempt(request)
        except InputError:
            if not guess_target or not (target := only_target(labels, request)):
                raise
        return attempt(replace(request, target=target))

    @property
    def are_listed(self) -> bool:
        """Whether the labels are a table that lists files, which a row or a sheet is then about."""
        return kinds.is_listing(self.labels, self.request)

    def rehearse(self, unit: Unit, skips: Skips) -> int:
        """Split the labels as the real trial will, to meet its errors now, and count the folds."""
        request, recordings = self.request, self.labelled.recordings
        classic = Named.of(ClassicSettings()).bind(self.modality, recordings)
        candidate = Candidate(classic, classic.title, recordings, None)
        question = Question(request.target, unit.per, "c", request.group)
        if request.background:
            return Detection(candidate, self.labelled, question, unit, skips).folds
        return Classification(candidate, self.labelled, question, unit, skips, False).folds

    def unit(self, per: Per | None, window: float | None) -> Unit:
        """Return what gets a label. By default, long labelled stretches are cut into windows."""
        if self.request.background:
            if per or self.labelled.labels.regression:
                raise InputError("--background finds events. Drop --per and --regression.")
            return Unit("window", window)
        if per or window:
            return Unit(per or "window", window)
        if self.labelled.stretches is None:
            return Unit()
        examples = self.modality.examples(self.labelled, Unit(), 1, Skips(strict=False))
        usual = self.modality.unit_to_predict(Unit(), self.labelled, examples).window
        default = self.modality.filled(Unit("window")).window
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
    data: Any, labels: Any, request: LabelRequest, settings: ModalitySettings
) -> tuple[type[Modality], Any]:
    """Find the data's kind and its files, which a table that lists them isn't among."""
    paths = paths_in(data)
    if paths is None or is_text(data):
        return kinds.kind_of(data, settings), data
    if not (files := list_files(paths)):
        raise InputError(f"{paths[0]}: holds no files. Check the path.")
    apart = set(same_files([Path(labels)], files)) if kinds.is_listing(labels, request) else set()
    if not (others := [x for x in files if x not in apart]):
        raise InputError(f"{labels}: lists the data. As DATA, give the files or their folder.")
    kind = kinds.kind_of(others, settings)
    folders = [x for x in map(Path, paths) if x not in apart]
    return kind, [file for x in folders for file in find_files([x], kind.suffixes_in(x), apart)]


def _read_labels(
    modality: Modality, labels: Any, request: LabelRequest, skips: Skips, folders: list[Path]
) -> tuple[LabelRequest, Labelled]:
    """Read the labels. Recordings that aren't near them are sought in the data's folders."""
    try:
        return request, modality.labelled(labels, request, skips)
    except InputError:
        for folder in [] if request.recordings else folders:
            with suppress(InputError):
                there = replace(request, recordings=folder)
                return there, modality.labelled(labels, there, skips)
        raise
