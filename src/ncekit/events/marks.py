"""From labels to a detector's marks, and to the windows that it learns from."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ncekit.data.labels.table import BACKGROUND, LabelTable
from ncekit.data.recordings import Ints, Mask, Numbers
from ncekit.errors import InputError, warn
from ncekit.evaluation.intervals import Array
from ncekit.events.scoring import Matching
from ncekit.labelling.peaks import EVENT

# A window is an example if it has this much of a mark, and background if it has at most that much.
INSIDE, OUTSIDE = 0.75, 0.25
MAX_FRAMES = 3000
# The share of marks that must have frequencies to set a band, and the factor that widens it.
BOUNDED, SPARE = 0.8, 2**0.5


@dataclass(frozen=True)
class Marks:
    """The events that a user marked, and what their lengths and frequencies say of a detector."""

    name: str
    """Of their table, for messages."""
    events: Array
    """In order of recording. A point is as long as its class's usual mark."""
    classes: list[str]
    window: float
    """The user's, or else the usual length of the shortest class."""
    longest: float
    """The length that nine in ten marks of every class are within."""
    kinds: Ints
    frequencies: Numbers
    """(2, marks): the lowest and highest of each mark that has them. `kinds` has their classes."""

    @classmethod
    def of(
        cls,
        labels: LabelTable,
        stretches: tuple[Ints, Numbers, Numbers],
        seconds: float,
        window: float | None,
        for_points: float,
    ) -> "Marks":
        """`seconds` is the recordings' length in all, and `stretches` is what `locate` gives."""
        owners, starts, ends = stretches
        rows = (owners >= 0) & (labels.values != BACKGROUND)
        if _covered(owners[rows], starts[rows], ends[rows]) > 0.98 * seconds:
            rows &= labels.values != _commonest(labels, (ends - starts) * rows)
        if not rows.any():
            raise InputError(f"{labels.table.name}: marks nothing. Mark the events to find.")
        classes, kinds = np.unique(labels.values[rows], return_inverse=True)
        lengths = (ends - starts)[rows]
        of_class = [lengths[(kinds == kind) & (lengths > 0)] for kind in range(len(classes))]
        usual = [float(np.median(x)) if len(x) else 0.0 for x in of_class]
        window = window or min(filter(None, usual), default=for_points)
        wanted = np.where(lengths > 0, lengths, np.maximum(window, np.array(usual)[kinds]))
        events, more = np.zeros(len(kinds), EVENT), (wanted - lengths) / 2
        events["recording"], events["kind"] = owners[rows], kinds
        events["start"], events["end"] = starts[rows] - more, ends[rows] + more
        distinct = _distinct(events)
        if merged := len(events) - len(distinct):
            warn(
                f"{labels.table.name}: {merged:,} of {len(events):,} marks cover nearly the same "
                "time as another of their class, and are merged with it."
            )
        low, high = (_hertz(labels, column)[rows] for column in ("low", "high"))
        bounded = (low >= 0) & (high > low)
        frequencies = np.array([low[bounded], high[bounded]])
        longest = max(window, *(float(np.quantile(wanted[kinds == n], 0.9)) for n in set(kinds)))
        name = labels.table.name
        return cls(name, distinct, classes.tolist(), window, longest, kinds[bounded], frequencies)

    @property
    def bands(self) -> dict[str, tuple[float, float]]:
        """The usual frequencies of each class whose marks have them."""
        usual = {n: np.median(self.frequencies[:, self.kinds == n], 1) for n in set(self.kinds)}
        return {self.classes[n]: (float(x[0]), float(x[1])) for n, x in sorted(usual.items())}

    @property
    def band(self) -> tuple[float, float] | None:
        """All the marks' frequencies with room to spare, if most marks of every class have them."""
        count = len(self.classes)
        known, marks = (np.bincount(x, minlength=count) for x in (self.kinds, self.events["kind"]))
        if (known < BOUNDED * marks).any():
            return None
        return float(self.frequencies.min() / SPARE), float(self.frequencies.max() * SPARE)

    def check_hearing(self, low: float, high: float) -> None:
        bottom, top = self.frequencies
        if outside := np.count_nonzero((top < low) | (bottom > high)):
            warn(
                f"{self.name}: {outside:,} marks lie outside the model's {low:,g} to {high:,g} Hz. "
                "Fit it again with another --band or --rate."
            )

    def in_frames(self, frame: float) -> "Marks":
        """Round the window to whole frames, and lengthen the marks that are shorter than it."""
        window = round(frame * int(np.clip(round(self.window / frame), 1, MAX_FRAMES)), 9)
        events = self.events.copy()
        events["start"], events["end"] = Matching(shortest=window).ends(events)
        return replace(self, events=events, window=window)

    def examples(self, recording: int, centres: Numbers) -> tuple[Mask, Mask]:
        """Tell which windows with these rising centres are examples, and of which classes.

        The second is (windows, classes). An example of no class is background.
        """
        ends = self.events["recording"].searchsorted([recording, recording + 1])
        marks, half = self.events[slice(*ends)], self.window / 2
        low, high = centres.min(initial=np.inf) - half, centres.max(initial=-np.inf) + half
        marks = marks[(marks["end"] > low) & (marks["start"] < high)]
        covered = np.zeros((len(centres), len(self.classes)))
        for _, kind, start, end, _ in marks.tolist():
            near = np.arange(*centres.searchsorted([start - half, end + half]))
            shared = np.minimum(end, centres[near] + half) - np.maximum(start, centres[near] - half)
            covered[near, kind] = np.maximum(covered[near, kind], shared / self.window)
        most = covered.max(1)
        return (most >= INSIDE) | (most <= OUTSIDE), covered >= INSIDE


def _hertz(labels: LabelTable, column: str) -> Numbers:
    """Read a column of frequencies. One that is missing, or holds something else, gives NaN."""
    with suppress(InputError):
        return np.asarray(labels.table.numbers(column))
    return np.full(len(labels.values), np.nan)


def _covered(owners: Ints, starts: Numbers, ends: Numbers) -> float:
    """The seconds that lie in at least one mark."""
    offsets = owners * ends.max(initial=0)
    order = (offsets + starts).argsort()
    starts, ends = (offsets + starts)[order], (offsets + ends)[order]
    reached = np.maximum.accumulate(np.append(0, ends))[:-1]
    return float(np.maximum(ends - np.maximum(starts, reached), 0).sum())


def _commonest(labels: LabelTable, seconds: Numbers) -> str:
    """The background of labels that leave no time unmarked, such as a column of 0 and 1."""
    classes, kinds = np.unique(labels.values, return_inverse=True)
    if np.count_nonzero(totals := np.bincount(kinds, seconds)) < 2:
        raise InputError(
            f"{labels.table.name}: leaves no time unmarked, so there is no background. "
            "Give each event a start and an end."
        )
    commonest = str(classes[totals.argmax()])
    warn(f"{labels.table.name}: no time is unmarked, so {commonest!r} is the background.")
    return commonest


def _distinct(events: Array) -> Array:
    """A mark that two files or two rounds both hold is one mark."""
    events = np.sort(events, order=["recording", "kind", "start"])
    a, b = events[:-1], events[1:]
    shared, joint = (f(a["end"], b["end"]) for f in (np.minimum, np.maximum))
    same = (a["recording"] == b["recording"]) & (a["kind"] == b["kind"])
    repeated = same & (shared - b["start"] > 0.7 * (joint - a["start"]))
    return np.delete(events, 1 + np.flatnonzero(repeated))
