"""The probe's task for marked events: to find them among all other time, as a detector will."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ncekit.data import copies
from ncekit.data.labels import BACKGROUND, Labels
from ncekit.data.recordings import Skips
from ncekit.encoders.sequences import of_sequences
from ncekit.errors import InputError, warn
from ncekit.evaluation import detection
from ncekit.evaluation.intervals import Array, Estimate
from ncekit.evaluation.linear import fit_linear
from ncekit.evaluation.scores import ProbeScores, Question
from ncekit.evaluation.timeline import make_timeline
from ncekit.features.store import FeatureStore
from ncekit.labelling.head import Head
from ncekit.labelling.marks import Marks
from ncekit.labelling.task import Candidate, SkippedError
from ncekit.labelling.windows import WindowDetector, Windows
from ncekit.modalities.base import Labelled
from ncekit.settings.units import Unit

# Thirty times scikit-learn's penalty. Less fits the events that an annotator has overlooked.
PENALTY = 30.0


@dataclass(frozen=True)
class DetectorTrial:
    candidate: Candidate
    detector: WindowDetector
    windows: Windows
    """Those that it learns from."""
    events: Array
    """Those that it found in the held-out time."""


class Detection:
    """The first candidate's frames decide the length of a window."""

    def __init__(
        self, first: Candidate, labelled: Labelled, question: Question, unit: Unit, skips: Skips
    ) -> None:
        modality, labels = of_sequences(first.encoder, "--background").modality, labelled.labels
        assert isinstance(labels, Labels) and labelled.stretches
        self.labels, self.question, self.skips = labels, question, skips
        owners, starts, ends = labelled.stretches
        rows, marked = owners >= 0, np.unique(owners[owners >= 0])
        # A copy's marks move to its original, and the rest of the recordings are left out.
        found = [labelled.recordings[number] for number in marked]
        distinct, moved = np.unique(
            copies.report(found, modality.originals(found)), return_inverse=True
        )
        self.used, owners = marked[distinct], np.where(rows, moved[marked.searchsorted(owners)], -1)
        recordings = [labelled.recordings[number] for number in self.used]
        self.names = [x.title for x in recordings]
        seconds = np.array([x.seconds for x in recordings])

        memory, stretches = modality.defaults.memory, (owners, starts, ends)
        windows = unit.window, memory / 2
        self.marks = Marks.of(labels, stretches, seconds.sum(), modality.frame_seconds, windows)
        groups, test = (x if x is None else x[rows] for x in (labels.group, labels.test))
        noun, gap = question.group or modality.ITEM, memory + self.marks.window
        self.timeline = make_timeline(
            seconds, self.marks.events, owners[rows], groups, test, noun, gap
        )
        self.folds, skips.batched = self.timeline.count, len(recordings) > 1
        _check_hearing(labels, *modality.hearing)

    def run(self, candidate: Candidate) -> DetectorTrial:
        encoder = of_sequences(candidate.encoder, "--background")
        recordings = [candidate.recordings[number] for number in self.used]
        store = FeatureStore(encoder, recordings, self.skips)
        detector = WindowDetector(
            partial(store.blocks, title=f"Probing the {candidate.title}"),
            encoder.modality.frame_seconds,
            encoder.width,
            # A running mean tells a recording's start, and one site from another, and not an event.
            encoder.steady_width,
            self.marks,
            self.timeline,
            candidate.given or partial(fit_linear, regression=False, penalty=PENALTY),
        )
        windows, complete = detector.sample()
        SkippedError.check(recordings, self.skips)
        if missing := set(range(1 + len(self.marks.classes))) - set(windows.kinds):
            name = [BACKGROUND, *self.marks.classes][min(missing)]
            raise InputError(
                f"{self.labels.table.name}: has no whole window of {name!r}. "
                "Shorten --window, or mark more."
            )
        windows = windows if complete else detector.mine_hard_negatives(windows)
        return DetectorTrial(candidate, detector, windows, detector.events(windows))

    def compare(self, trials: Mapping[str, DetectorTrial], titles: dict[str, str]) -> ProbeScores:
        events, marks = {name: trial.events for name, trial in trials.items()}, self.marks
        return detection.compare(
            self.question, events, marks.events, self.timeline, self.names, marks.classes, titles
        )

    def validate(self, trials: Mapping[str, DetectorTrial], fold: int) -> dict[str, float] | None:
        if (inner := self.timeline.within(fold, self.marks.events)) is None:
            return None
        values = {}
        for name, trial in trials.items():
            windows = trial.windows.take(self.timeline.trains(fold, trial.windows.places))
            events = replace(trial.detector, timeline=inner).events(windows)
            values[name] = detection.average_precision(events, self.marks.events, inner).value
        return values

    def combined(self, chosen: list[DetectorTrial]) -> Estimate:
        events = [
            x.events[self.timeline.fold_of(x.events) == fold] for fold, x in enumerate(chosen)
        ]
        return detection.average_precision(np.concatenate(events), self.marks.events, self.timeline)

    def fit(self, trial: DetectorTrial, calibrate: bool) -> tuple[Head, Any, None]:
        marks = self.timeline.tested_part(self.marks.events)
        threshold = detection.Ranking.of(trial.events, marks).best_threshold(len(marks))
        unit, classes = Unit("window", self.marks.window), [BACKGROUND, *self.marks.classes]
        head = Head(
            self.question.target, trial.candidate.encoder.features, unit, [*classes], threshold
        )
        return head, trial.detector.fit(trial.windows.values, trial.windows.kinds), None


def _check_hearing(labels: Labels, low: float, high: float) -> None:
    if labels.table.files is None:
        return
    bottom, top = (labels.table.numbers(column) for column in ("low", "high"))
    if outside := np.count_nonzero((top > 0) & (top < low) | (bottom > high)):
        warn(
            f"{labels.table.name}: {outside:,} marks lie outside the model's {low:,g} to "
            f"{high:,g} Hz. Fit it again with another --band or --rate."
        )
