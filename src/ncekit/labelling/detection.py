"""The probe's task for marked events: to find them among all other time, as a detector will."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ncekit.data import copies
from ncekit.data.labels import BACKGROUND, Labels
from ncekit.data.recordings import Recording, Skips
from ncekit.encoders.base import Part
from ncekit.encoders.sequences import of_sequences
from ncekit.errors import InputError, warn
from ncekit.evaluation import detection
from ncekit.evaluation.intervals import Array, Estimate
from ncekit.evaluation.linear import fit_linear
from ncekit.evaluation.scores import ProbeScores, Question
from ncekit.evaluation.timeline import make_timeline
from ncekit.features.store import FeatureStore, blocks_of
from ncekit.labelling.choice import VARIANTS
from ncekit.labelling.head import Head
from ncekit.labelling.marks import Marks
from ncekit.labelling.task import Candidate, Procedure, Rule, SkippedError, Variant
from ncekit.labelling.windows import MAX_WINDOWS, WindowDetector, Windows
from ncekit.modalities.base import Labelled
from ncekit.settings.units import Unit

# Thirty times scikit-learn's penalty. Less fits the events that an annotator has overlooked.
PENALTY = 30.0


@dataclass(frozen=True, eq=False)
class DetectorVariant(Variant):
    detector: WindowDetector
    sample: Windows
    """Random windows. Of one layer among several, only as many as validation takes."""
    whole: bool
    """Whether the sample is all that `detector.sample` gave."""
    complete: bool
    """Whether that was all the background."""

    @cached_property
    def windows(self) -> Windows:
        """Those that it learns from."""
        windows = self.sample if self.whole else self.detector.sample()[0]
        return windows if self.complete else self.detector.mine_hard_negatives(windows)

    @cached_property
    def events(self) -> Array:
        """Those that it finds in the held-out time."""
        return np.asarray(self.detector.events(self.windows))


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

    def variants(self, candidate: Candidate) -> list[DetectorVariant]:
        recordings = [candidate.recordings[number] for number in self.used]
        if len(parts := candidate.encoder.parts()) > 1:
            # One pass fills the cache, in which each part finds its columns.
            deque(blocks_of(candidate.encoder, recordings, self.skips), 0)
        return [self._variant(candidate, x, recordings, whole=len(parts) == 1) for x in parts]

    def validate(self, variant: DetectorVariant, fold: int | None, rule: Rule) -> Array | None:
        marks = self.marks.events
        if (inner := self.timeline if fold is None else self.timeline.within(fold, marks)) is None:
            return None
        if rule.trained < MAX_WINDOWS:
            windows = _thinned(variant.sample, rule.trained)
        elif fold is None:
            return detection.precisions(variant.events, marks, inner)
        else:
            windows = variant.windows
        if fold is not None:
            windows = windows.take(self.timeline.trains(fold, windows.places))
        events = replace(variant.detector, timeline=inner).events(windows)
        return detection.precisions(events, marks, inner)

    def compare(
        self, trials: Mapping[str, Procedure[DetectorVariant]], titles: dict[str, str]
    ) -> ProbeScores:
        events, marks = {name: self._events(x) for name, x in trials.items()}, self.marks
        return detection.compare(
            self.question, events, marks.events, self.timeline, self.names, marks.classes, titles
        )

    def score(self, procedure: Procedure[DetectorVariant]) -> tuple[Estimate, None]:
        events = self._events(procedure)
        return detection.average_precision(events, self.marks.events, self.timeline), None

    def fit(self, variant: DetectorVariant, calibrate: bool) -> tuple[Head, Any, None]:
        marks = self.timeline.tested_part(self.marks.events)
        threshold = detection.Ranking.of(variant.events, marks).best_threshold(len(marks))
        unit, classes = Unit("window", self.marks.window), [BACKGROUND, *self.marks.classes]
        features = variant.part.encoder.features
        head = Head(self.question.target, features, unit, [*classes], threshold)
        return head, variant.detector.fit(variant.windows.values, variant.windows.kinds), None

    def propagation(self, variant: DetectorVariant) -> None:
        """A detector learns from all the time in the labelled recordings, and from no other."""

    def _variant(
        self, candidate: Candidate, part: Part, recordings: list[Recording], whole: bool
    ) -> DetectorVariant:
        encoder = of_sequences(part.encoder, "--background")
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
        sample = windows if whole else _thinned(windows, VARIANTS.trained)
        return DetectorVariant(part, detector, sample, whole, complete)

    def _events(self, procedure: Procedure[DetectorVariant]) -> Array:
        if len(set(procedure.folds)) == 1:
            return procedure.folds[0].events
        folds = enumerate(x.events for x in procedure.folds)
        return np.concatenate([x[self.timeline.fold_of(x) == fold] for fold, x in folds])


def _thinned(windows: Windows, most: int) -> Windows:
    """Keep random windows, of which up to half are marked."""
    order = np.random.default_rng(0).permutation(len(windows.kinds))
    marked = order[windows.kinds[order] > 0][: most // 2]
    background = order[windows.kinds[order] == 0][: most - len(marked)]
    return windows.take(np.sort(np.append(marked, background)))


def _check_hearing(labels: Labels, low: float, high: float) -> None:
    if labels.table.files is None:
        return
    bottom, top = (labels.table.numbers(column) for column in ("low", "high"))
    if outside := np.count_nonzero((top > 0) & (top < low) | (bottom > high)):
        warn(
            f"{labels.table.name}: {outside:,} marks lie outside the model's {low:,g} to "
            f"{high:,g} Hz. Fit it again with another --band or --rate."
        )
