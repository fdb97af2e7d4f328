"""Pairing events with marks, one to one, and what the pairs give at each threshold."""

from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.detection import Tradeoff
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.timeline import Timeline

USUAL, STRICT = 0.3, 0.5
MAX_POINTS = 100


@dataclass(frozen=True)
class Matching:
    """When an event finds a mark of its class."""

    overlap: float = USUAL
    """The share of their joint span that they must have in common. At 0, any time will do."""
    shortest: float = 0.0
    """An event or a mark that is shorter than this counts as this long."""

    def ends(self, events: Array) -> tuple[Array, Array]:
        more = np.maximum(0, self.shortest - (events["end"] - events["start"])) / 2
        return events["start"] - more, events["end"] + more


@dataclass(frozen=True)
class Ranking:
    """Events, the likeliest first, and the mark that each one found or −1."""

    events: Array
    marks: Array

    @classmethod
    def of(cls, events: Array, marks: Array, matching: Matching) -> "Ranking":
        """An event finds one mark at most. A second event on a mark is a false alarm."""
        events = events[(-events["probability"]).argsort(kind="stable")]
        found, (starts, ends) = np.full(len(events), -1), matching.ends(events)
        order = np.lexsort((starts, events["kind"], events["recording"]))
        kinds = max(x["kind"].max(initial=0) for x in (events, marks)) + 1
        tracks = (events["recording"] * kinds + events["kind"])[order]
        rising, longest = starts[order], (ends - starts).max(initial=0)
        spans = zip(marks["recording"] * kinds + marks["kind"], *matching.ends(marks), strict=True)
        for number, (track, start, end) in enumerate(spans):
            first, stop = tracks.searchsorted([track, track + 1])
            own = order[slice(*first + rising[first:stop].searchsorted([start - longest, end]))]
            shared = np.minimum(ends[own], end) - np.maximum(starts[own], start)
            joint = np.maximum(ends[own], end) - np.minimum(starts[own], start)
            enough = (shared > 0) & (shared >= matching.overlap * joint)
            if len(free := own[enough & (found[own] < 0)]):
                found[free.min()] = number
        # A tie is no credit: its false alarms come first.
        order = np.lexsort((found >= 0, -events["probability"]))
        return cls(events[order], found[order])

    def take(self, rows: Array) -> "Ranking":
        return Ranking(self.events[rows], self.marks[rows])

    def precisions(self, marks: Array, timeline: Timeline, weights: Array) -> Array:
        """Average precision, as a mean over the classes, for each row of the clusters' weights."""
        clusters, of_marks = (
            timeline.cluster(timeline.places(x)) % weights.shape[1] for x in (self.events, marks)
        )
        sums, counts = np.zeros((2, len(weights)))
        for kind in np.unique(marks["kind"]):
            own = self.events["kind"] == kind
            hits = self.marks[own] >= 0
            false = np.zeros((hits.sum() + 1, weights.shape[1]))
            np.add.at(false, (hits.cumsum()[~hits], clusters[own][~hits]), 1)
            falses, found = false.cumsum(0)[:-1].T, of_marks[self.marks[own][hits]]
            total = weights @ np.bincount(of_marks[marks["kind"] == kind], minlength=len(falses))
            for rows in np.array_split(np.arange(len(weights)), 1 + len(found) // 500):
                right = (gains := weights[rows][:, found]).cumsum(1)
                said = np.maximum(right + weights[rows] @ falses, 1)
                sums[rows] += (gains * right / said).sum(1) / np.maximum(total[rows], 1)
            counts += total > 0
        return np.asarray(sums / np.where(counts, counts, np.nan))

    def tradeoff(self, marks: int, hours: float) -> Tradeoff:
        """At each threshold just low enough to find another mark."""
        hits = np.flatnonzero(self.marks >= 0)
        points = np.unique(np.linspace(0, len(hits) - 1, min(len(hits), MAX_POINTS)).astype(int))
        return Tradeoff(
            self.events["probability"][hits[points]].tolist(),
            ((points + 1) / marks).tolist(),
            ((hits[points] - points) / hours).tolist(),
        )

    def best_threshold(self, marks: int) -> float:
        """That with the highest F1, halfway in log-odds to the next event below, and rounded."""
        hits = (self.marks >= 0).cumsum()
        if not hits.any():
            return 0.5
        last = int((hits / (np.arange(1, len(hits) + 1) + marks)).argmax())
        high, low = np.append(self.events["probability"], 0)[last : last + 2].clip(1e-6, 1 - 1e-6)
        odds = np.sqrt(high / (1 - high) * low / (1 - low))
        rounded = (float(f"{odds / (1 + odds):.{digits}g}") for digits in range(2, 9))
        return next((x for x in rounded if low < x <= high), float(high))
