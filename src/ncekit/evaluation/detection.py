"""Scoring events against marks: average precision, and recall against false alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.conclusions import conclude
from ncekit.evaluation.intervals import Array, Estimate, wilson
from ncekit.evaluation.scores import Detection, Mistake, ProbeScores, Question, Tradeoff
from ncekit.evaluation.timeline import Timeline

# The share of their joint span that an event and a mark must have in common.
OVERLAP = 0.3
RESAMPLES, MAX_CLUSTERS, MAX_POINTS, LISTED = 1000, 200, 100, 10


@dataclass(frozen=True)
class Ranking:
    """Events, the likeliest first, and the mark that each one found or −1."""

    events: Array
    marks: Array

    @classmethod
    def of(cls, events: Array, marks: Array) -> "Ranking":
        """A mark is found once. A second event on it is a false alarm."""
        events = events[(-events["probability"]).argsort(kind="stable")]
        found = np.full(len(events), -1)
        order = np.lexsort((events["start"], events["kind"], events["recording"]))
        kinds = max(events["kind"].max(initial=0), marks["kind"].max()) + 1
        tracks = (events["recording"] * kinds + events["kind"])[order]
        for number, mark in enumerate(marks):
            track = mark["recording"] * kinds + mark["kind"]
            own = order[tracks.searchsorted(track) : tracks.searchsorted(track, "right")]
            start, end = events["start"][own], events["end"][own]
            shared = np.minimum(end, mark["end"]) - np.maximum(start, mark["start"])
            joint = np.maximum(end, mark["end"]) - np.minimum(start, mark["start"])
            if len(free := own[(shared >= OVERLAP * joint) & (found[own] < 0)]):
                found[free.min()] = number
        # A tie is no credit: its false alarms come first.
        order = np.lexsort((found >= 0, -events["probability"]))
        return cls(events[order], found[order])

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
            gains = weights[:, of_marks[self.marks[own][hits]]]
            said = gains.cumsum(1) + weights @ false.cumsum(0)[:-1].T
            total = weights[:, of_marks[marks["kind"] == kind]].sum(1)
            sums += (gains * gains.cumsum(1) / np.maximum(said, 1)).sum(1) / np.maximum(total, 1)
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


def compare(
    question: Question,
    events: Mapping[str, Array],
    marks: Array,
    timeline: Timeline,
    names: Sequence[str],
    classes: Sequence[str],
    titles: dict[str, str],
) -> ProbeScores:
    """Compare the events that the first set of features found in the held-out time with others'."""
    labels, marks, (first, *others) = len(marks), timeline.tested_part(marks), events
    rankings = {name: Ranking.of(own, marks) for name, own in events.items()}
    weights = _resamples(marks, timeline)
    draws = {name: x.precisions(marks, timeline, weights) for name, x in rankings.items()}
    scores = {name: _widened(_estimate(x), len(marks)) for name, x in draws.items()}
    leads = {name: _estimate(draws[first] - draws[name]) for name in others}
    helped, summary = conclude(leads, titles)

    ranking, hours = rankings[first], float(timeline.seconds[timeline.tested].sum()) / 3600
    threshold = ranking.best_threshold(len(marks))
    said = ranking.events["probability"] >= threshold
    hits, alarms = ranking.marks[said & (ranking.marks >= 0)], said & (ranking.marks < 0)
    if len(hits) < alarms.sum() or len(hits) < len(marks) / 4:
        helped = "no" if helped == "no" else "unclear"
        summary = (
            "The detector misses most marks, or is more often wrong than right. Check that every "
            "event in these recordings is marked, mark more, or fit with --band."
        )

    def listed(rows: Array) -> list[Mistake]:
        return [
            Mistake(names[recording], round(max(start, 0), 6), round(end, 6), classes[kind])
            for recording, kind, start, end, _ in rows[:LISTED].tolist()
        ]

    detection = Detection(
        threshold=threshold,
        recall=len(hits) / len(marks),
        false_alarms_per_hour=float(alarms.sum() / hours),
        hours=hours,
        tradeoffs={name: x.tradeoff(len(marks), hours) for name, x in rankings.items()},
        false_alarms=listed(ranking.events[alarms]),
        misses=listed(np.delete(marks, hits)),
    )
    return ProbeScores(
        question=question,
        metric="average_precision",
        names=titles,
        scores=scores,
        leads=leads,
        helped=helped,
        summary=summary,
        split=timeline.method,
        labels=labels,
        tested=len(marks),
        detection=detection,
    )


def average_precision(events: Array, marks: Array, timeline: Timeline) -> Estimate:
    """Score the events that lie in the timeline's held-out time."""
    draws = precisions(events, marks, timeline)
    return _widened(_estimate(draws), len(timeline.tested_part(marks)))


def precisions(events: Array, marks: Array, timeline: Timeline) -> Array:
    """Return the average precision in the held-out time, and then in each bootstrap sample."""
    events, marks = map(timeline.tested_part, (events, marks))
    return Ranking.of(events, marks).precisions(marks, timeline, _resamples(marks, timeline))


def _resamples(marks: Array, timeline: Timeline) -> Array:
    """Return weights for the clusters: a row of ones, and then a row for each bootstrap sample."""
    count = min(MAX_CLUSTERS, int(timeline.clusters.max()) + 1)
    places = np.append(timeline.offsets[timeline.tested], timeline.places(marks))
    present = np.unique(timeline.cluster(places) % count)
    weights = np.ones((1 + RESAMPLES, count))
    shares = np.full(len(present), 1 / len(present))
    weights[1:, present] = np.random.default_rng(0).multinomial(len(present), shares, RESAMPLES)
    return weights


def _estimate(draws: Array) -> Estimate:
    """The first is the sample itself, and the rest are the bootstrap's."""
    low, high = np.nanquantile(draws[1:], [0.025, 0.975])
    return Estimate(float(draws[0]), float(min(low, draws[0])), float(max(high, draws[0])))


def _widened(estimate: Estimate, marks: int) -> Estimate:
    """A bootstrap can't draw a mistake that it never saw, so few marks set a least width."""
    least = wilson(estimate.value, marks, marks)
    return Estimate(estimate.value, min(estimate.low, least.low), max(estimate.high, least.high))
