"""The ways to detect with one candidate: either head, on one of its layers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ncekit.evaluation.intervals import Array
from ncekit.evaluation.timeline import Timeline
from ncekit.events.features import Features
from ncekit.events.frames import FrameDetector
from ncekit.events.windows import WindowDetector, Windows
from ncekit.labelling.head import Context
from ncekit.labelling.task import Procedure, Variant
from ncekit.progress import progress, stage


@dataclass(frozen=True, eq=False)
class Detector(Variant):
    features: Features
    timeline: Timeline
    inner: Timeline | None
    """Where the labels have a split, the folds within their training part."""

    @property
    def context(self) -> Context | None:
        """Given for the head that labels frames."""
        return None

    @cached_property
    def events(self) -> Array:
        """Those that it finds in the held-out time."""
        return self._tested()

    @cached_property
    def validation(self) -> Array:
        """Those that it finds in time that some fold trains on, each by a fit that didn't."""
        return self.events if self.inner is None else self._validated(self.inner)

    def fit(self) -> Any:
        """Return the estimator that has learned from all the marks."""
        raise NotImplementedError

    def _tested(self) -> Array:
        raise NotImplementedError

    def _validated(self, inner: Timeline) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ByWindows(Detector):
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

    def within(self, fold: int | None, inner: Timeline, windows: Windows) -> Array:
        """Find events in the `inner` folds, from those of the windows that `fold` trains on."""
        if fold is not None:
            windows = windows.take(self.timeline.trains(fold, windows.places))
        return replace(self.detector, timeline=inner).events(windows)

    def fit(self) -> Any:
        return self.detector.fit(self.windows.values, self.windows.kinds)

    def _tested(self) -> Array:
        return self.detector.events(self.windows)

    def _validated(self, inner: Timeline) -> Array:
        return self.within(0, inner, self.windows)


@dataclass(frozen=True, eq=False)
class ByFrames(Detector):
    folds: list[FrameDetector]
    """Each on the layer that its fold's training marks chose."""
    kept: FrameDetector

    @classmethod
    def beside(cls, windows: Procedure[Any]) -> "ByFrames":
        """Label the frames of the layers that were chosen for windows."""
        detectors = {
            x: FrameDetector(x.features, x.detector.marks, x.timeline, x.validation)
            for x in {*windows.folds, windows.kept}
        }
        kept, folds = windows.kept, [detectors[x] for x in windows.folds]
        return cls(kept.part, kept.features, kept.timeline, kept.inner, folds, detectors[kept])

    @property
    def context(self) -> Context:
        return self.kept.context

    def fit(self) -> Any:
        return self.kept.fit()

    def _tested(self) -> Array:
        return _cross_validate(self.folds, self.timeline, True)

    def _validated(self, inner: Timeline) -> Array:
        allowed = self.timeline.trains(0, self.kept.tape.places)
        return _cross_validate([self.kept] * inner.count, inner, allowed)


def _cross_validate(folds: list[FrameDetector], timeline: Timeline, allowed: Array | bool) -> Array:
    events = []
    with progress(f"Labelling frames of the {folds[0].features.title}") as update:
        for fold, detector in enumerate(folds):
            with stage(None, update, fold / len(folds), (fold + 1) / len(folds)):
                events.append(detector.events(timeline, fold, allowed))
    return np.concatenate(events)
