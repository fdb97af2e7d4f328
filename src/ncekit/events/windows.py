"""The head that scores sliding windows: its training and testing, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ncekit.data.frames import Block
from ncekit.data.readouts import SlidingMoments
from ncekit.data.recordings import Floats, Ints, NothingReadError, Numbers
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.timeline import Timeline
from ncekit.events.features import Features
from ncekit.events.marks import Marks
from ncekit.labelling.head import read_out
from ncekit.labelling.peaks import find_events

STEPS_A_WINDOW, MAX_WINDOWS, MAX_NUMBERS, HARD_SHARE = 5, 20_000, 12_000_000, 0.2


@dataclass(frozen=True)
class Windows:
    values: Floats
    kinds: Ints
    places: Numbers

    @classmethod
    def join(cls, parts: Sequence["Windows"]) -> "Windows":
        return cls(*map(np.concatenate, zip(*(vars(x).values() for x in parts), strict=True)))

    def take(self, rows: Any) -> "Windows":
        return Windows(*(column[rows] for column in vars(self).values()))

    def thinned(self, most: int) -> "Windows":
        """Keep random windows, of which up to half are marked."""
        order = np.random.default_rng(0).permutation(len(self.kinds))
        marked = order[self.kinds[order] > 0][: most // 2]
        background = order[self.kinds[order] == 0][: most - len(marked)]
        return self.take(np.sort(np.append(marked, background)))


class _Top:
    """Keeps the windows with the highest keys, of all that it is shown."""

    def __init__(self, most: int) -> None:
        self.most, self.least, self.seen, self.held = most, -np.inf, 0, 0
        self.parts: list[Windows] = []
        self.keys: list[Numbers] = []

    def add(self, windows: Windows, keys: Any) -> None:
        self.parts.append(windows.take(wanted := keys > self.least))
        self.keys.append(keys[wanted])
        self.seen, self.held = self.seen + len(keys), self.held + len(self.keys[-1])
        if self.held > 1.5 * self.most:
            self.windows()

    def windows(self) -> Windows:
        keys = np.concatenate(self.keys)
        best = np.sort((-keys).argsort(kind="stable")[: self.most])
        self.parts, self.keys = [Windows.join(self.parts).take(best)], [keys[best]]
        self.held, self.least = len(best), keys[best].min() if len(best) == self.most else -np.inf
        return self.parts[0]


@dataclass(frozen=True)
class WindowDetector:
    """Trains and tests a detector on one encoder's frames, with a bounded sample of windows."""

    features: Features
    marks: Marks
    timeline: Timeline
    fit: Fit

    @cached_property
    def windowed(self) -> Marks:
        return self.marks.in_frames(self.features.frame)

    @property
    def frames(self) -> int:
        return round(self.windowed.window / self.features.frame)

    @property
    def most(self) -> int:
        return min(MAX_WINDOWS, MAX_NUMBERS // (2 * self.features.encoder.width))

    def sample(self) -> tuple[Windows, bool]:
        """Draw marked and background windows at random, and say if that is all the background."""
        rng, marked, background = np.random.default_rng(0), _Top(self.most), _Top(self.most)
        for block, places in self._pooled(range(len(self.timeline.seconds))):
            windows = self._examples(block, places)
            for top, rows in ((marked, windows.kinds > 0), (background, windows.kinds == 0)):
                top.add(windows.take(rows), rng.random(np.count_nonzero(rows)))
        if not marked.parts:
            raise NothingReadError
        return Windows.join([marked.windows(), background.windows()]), background.seen <= self.most

    def mine_hard_negatives(self, windows: Windows) -> Windows:
        """Add the background that fools it most, which a sample of a long archive would miss."""
        estimators, hardest = self._estimators(windows), _Top(round(HARD_SHARE * self.most))
        for block, places in self._pooled(range(len(self.timeline.seconds))):
            own = self._examples(block, places)
            own = own.take((own.kinds == 0) & ~np.isin(own.places, windows.places))
            hardest.add(own, self._scores(estimators, own.values, own.places).sum(1))
        return Windows.join([windows, hardest.windows()])

    def events(self, windows: Windows) -> Array:
        """Find events in the held-out time, each part by the estimator that hasn't seen it."""
        estimators = self._estimators(windows)
        scores = (
            block.holding(self._scores(estimators, block.values, places))
            for block, places in self._pooled(self.timeline.tested)
        )
        return find_events(scores, self.features.frame, self.frames, 0)

    def _pooled(self, numbers: Sequence[int]) -> Iterator[tuple[Block, Numbers]]:
        width, ignored = self.features.encoder.width, self.features.encoder.steady_width
        for block in read_out(self.features.blocks(numbers), SlidingMoments(width, self.frames)):
            # A running mean tells a recording's start, and one site from another, and not an event.
            block.values.reshape(-1, 2, width)[..., width - ignored :] = 0
            times = (block.first + np.arange(len(block.values)) + 0.5) * self.features.frame
            offset, end = self.timeline.offsets, self.timeline.seconds[block.recording]
            yield block, offset[block.recording] + np.minimum(times, end)

    def _examples(self, block: Block, places: Numbers) -> Windows:
        step = max(1, self.frames // STEPS_A_WINDOW)
        rows = slice(-block.first % step, None, step)
        times = places[rows] - self.timeline.offsets[block.recording]
        chosen, kinds = self.windowed.examples(block.recording, times)
        known = (kinds > 0) | self.timeline.is_checked(places[rows][chosen])
        chosen, kinds = chosen[known], kinds[known]
        return Windows(block.values[rows][chosen], kinds, places[rows][chosen])

    def _estimators(self, windows: Windows) -> list[Any]:
        """Fit an estimator for each fold, or None where it has nothing to tell apart."""
        folds = (self.timeline.trains(fold, windows.places) for fold in range(self.timeline.count))
        parts = map(windows.take, folds)
        return [self.fit(x.values, x.kinds) if len(set(x.kinds)) > 1 else None for x in parts]

    def _scores(self, estimators: list[Any], values: Floats, places: Numbers) -> Floats:
        scores = np.zeros((len(values), 1 + len(self.marks.classes)), np.float32)
        folds = np.maximum(self.timeline.fold(places), 0)
        for fold in np.unique(folds):
            if (estimator := estimators[fold]) is not None:
                rows = np.flatnonzero(folds == fold)
                own = values if len(rows) == len(values) else values[rows]
                scores[rows[:, None], estimator.classes_] = estimator.predict_proba(own)
        return scores[:, 1:]
