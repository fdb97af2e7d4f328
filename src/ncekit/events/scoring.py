"""Pairing events with marks, one to one, and scoring them by precision, recall and false alarms."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncekit.data.recordings import Recording
from ncekit.data.sequence_modality import SequenceModality
from ncekit.errors import InputError
from ncekit.evaluation.detection import ClassScores, Detection, Exhibit, Mistake, Tally, Tradeoff
from ncekit.evaluation.intervals import Array, Estimate, wilson
from ncekit.evaluation.scores import Evaluation, Question
from ncekit.evaluation.splits import FOLDS, Timeline
from ncekit.outputs.report.previews import Place

LOOSE, STRICT = 0.3, 0.5
MAX_POINTS = 100
RESAMPLES, MAX_CLUSTERS, LISTED = 1000, 200, 10
# Confident events in unmarked time get a warning from this count, and this share of the marks.
OVERLOOKED, OVERLOOKED_SHARE = 3, 0.05
SHOWN = 6
# A threshold reports at most so many events for each mark. F1 alone lets a weak class flood.
MOST_EVENTS = 2
# The standard errors of F1 that a class gives up, to keep nearer to the threshold of all classes.
TOLERANCE = 0.25
# Below this probability lie countless ripples, which the head that labels frames doesn't score.
RIPPLES = 1e-3


@dataclass(frozen=True)
class Matching:
    """When an event finds a mark of its class."""

    overlap: float = LOOSE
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
            near = order[slice(*first + rising[first:stop].searchsorted([start - longest, end]))]
            shared = np.minimum(ends[near], end) - np.maximum(starts[near], start)
            joint = np.maximum(ends[near], end) - np.minimum(starts[near], start)
            enough = (shared > 0) & (shared >= matching.overlap * joint)
            if len(free := near[enough & (found[near] < 0)]):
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
            of_kind = self.events["kind"] == kind
            hits = self.marks[of_kind] >= 0
            false = np.zeros((hits.sum() + 1, weights.shape[1]))
            np.add.at(false, (hits.cumsum()[~hits], clusters[of_kind][~hits]), 1)
            falses, found = false.cumsum(0)[:-1].T, of_marks[self.marks[of_kind][hits]]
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

    def best_threshold(self, marks: int, common: float | None = None) -> float:
        """Choose the threshold with the highest F1.

        A few marks put that almost anywhere. So if there is a `common` one, choose the nearest to
        it of those that do almost as well.
        """
        probabilities = np.append(self.events["probability"], 0)
        hits = (self.marks[: MOST_EVENTS * marks] >= 0).cumsum()
        if not hits.any():
            return 0.5 if common is None else common
        f1 = 2 * hits / (np.arange(1, len(hits) + 1) + marks)
        best, last = f1.max(), f1.argmax()
        if common is not None:
            good = np.flatnonzero(f1 >= best - TOLERANCE * np.sqrt(best * (1 - best) / marks))
            if (at_common := np.count_nonzero(probabilities >= common) - 1) in good:
                return common
            last = good[np.abs(good - at_common).argmin()]
        return _between(*probabilities[last : last + 2].clip(1e-6, 1 - 1e-6))


@dataclass(frozen=True)
class EventScorer:
    """Scores the events that lie in the timeline's held-out time."""

    all_marks: Array
    timeline: Timeline
    matching: Matching
    names: Sequence[str]
    """Of the recordings."""
    classes: Sequence[str]
    threshold: float | None = None
    """The user's, for all classes."""

    @cached_property
    def marks(self) -> Array:
        """The held-out ones."""
        return self.timeline.tested_part(self.all_marks)

    def rank(self, events: Array) -> Ranking:
        return Ranking.of(self.timeline.tested_part(events), self.marks, self.matching)

    def precisions(self, events: Array) -> Array:
        """Return the average precision, and then its value in each bootstrap sample."""
        return self.rank(events).precisions(self.marks, self.timeline, self._resamples())

    def average_precision(self, events: Array) -> Estimate:
        return _widened(_estimate(self.precisions(events)), len(self.marks))

    def thresholds(self, events: Array) -> dict[str, float]:
        """Choose each class's threshold on all the held-out marks."""
        chosen = self._choose(self.rank(events), self.marks)
        return dict(zip(self.classes, chosen.tolist(), strict=True))

    def outcomes(self, events: Array) -> tuple[Array, Array, Array]:
        """Return the hits and the false alarms, the likeliest first, and the missed marks.

        Thresholds flatter on the marks that chose them. So the held-out time is cut into parts,
        and each is judged at the thresholds that the others choose.
        """
        ranking = self.rank(events)
        of_marks, of_events = self._clusters(self.marks), self._clusters(ranking.events)
        of_events[ranking.marks >= 0] = of_marks[ranking.marks[ranking.marks >= 0]]
        folds = min(FOLDS, len(marked := np.unique(of_marks)))
        of_marks, of_events = (marked.searchsorted(x) % folds for x in (of_marks, of_events))
        chosen = [
            self._choose(ranking.take(of_events != n), self.marks[of_marks != n])
            for n in range(folds)
        ]
        thresholds = np.array(chosen)[of_events, ranking.events["kind"]]
        said = ranking.take(ranking.events["probability"] >= thresholds)
        right = said.marks >= 0
        return said.events[right], said.events[~right], np.delete(self.marks, said.marks[right])

    def compare(
        self,
        question: Question,
        events: Mapping[str, Array],
        details: Detection,
        titles: dict[str, str],
        kept: str,
    ) -> Evaluation:
        """Compare the events that the first set of features found with the others'."""
        (first, *others), tested = events, len(self.marks)
        draws = {name: self.precisions(found) for name, found in events.items()}
        leads = {name: _estimate(draws[first] - draws[name]) for name in others}
        evaluation = Evaluation(
            question,
            "average_precision",
            titles,
            kept,
            labels=len(self.all_marks),
            tested=tested,
            split=self.timeline.method,
            scores={name: _widened(_estimate(x), tested) for name, x in draws.items()},
            leads=leads,
            detection=details,
        )
        alarms = round(details.false_alarms_per_hour * details.hours)
        if round(details.recall * tested) >= max(alarms, tested / 4):
            return evaluation.concluded()
        return evaluation.concluded(
            "The detector misses most marks, or is more often wrong than right. Check that "
            "every event in these recordings is marked, mark more, or fit with --band."
        )

    def details(self, events: Mapping[str, Array]) -> Detection:
        """Describe the first's events at their thresholds, beside the others' tradeoffs."""
        found, hours = next(iter(events.values())), float(self.timeline.tested_seconds.sum()) / 3600
        hits, alarms, misses = self.outcomes(found)
        ranking, count, thresholds = self.rank(found), len(self.marks), self.thresholds(found)
        classes = {
            name: self._of_class(kind, ranking, hits, alarms, thresholds[name])
            for kind, name in enumerate(self.classes)
        }
        return Detection(
            threshold=min(thresholds.values()),
            recall=len(hits) / count,
            false_alarms_per_hour=len(alarms) / hours,
            hours=hours,
            tradeoffs={name: self.rank(x).tradeoff(count, hours) for name, x in events.items()},
            false_alarms=self._listed(alarms),
            misses=self._listed(misses),
            classes=classes,
            has_class_thresholds=True,
        )

    def tallies(self, events: Array) -> dict[str, Tally]:
        """Count each class's outcomes in each independent part of the held-out time."""
        _, alarms, misses = self.outcomes(events)
        parts = self.timeline.clusters % MAX_CLUSTERS
        hours = np.bincount(parts, self.timeline.tested_seconds) / 3600

        def count(rows: Array, kind: int) -> Array:
            clusters = self._clusters(rows[rows["kind"] == kind]) % MAX_CLUSTERS
            return np.asarray(np.bincount(clusters, minlength=len(hours))[hours > 0])

        tallies = {}
        for kind, name in enumerate(self.classes):
            marks, missed, false = (count(x, kind) for x in (self.marks, misses, alarms))
            columns = marks, marks - missed, false, hours[hours > 0]
            tallies[name] = Tally(*(x.tolist() for x in columns))
        return tallies

    def overlooked(self, events: Array) -> int:
        """Count the events that touch no mark and are as likely as a usual hit, if many do."""
        hits, alarms, _ = self.outcomes(events)
        if 2 * len(hits) < len(self.marks):
            return 0
        confident = alarms[alarms["probability"] >= np.median(hits["probability"])]
        marks, count = self.all_marks, 0
        for recording in np.unique(confident["recording"]):
            here, near = (x[x["recording"] == recording] for x in (confident, marks))
            begun = np.sort(near["start"]).searchsorted(here["end"])
            count += int((begun == np.sort(near["end"]).searchsorted(here["start"])).sum())
        return count * (count >= max(OVERLOOKED, OVERLOOKED_SHARE * len(self.marks)))

    def gallery(
        self,
        events: Array,
        modality: SequenceModality,
        recordings: Sequence[Recording],
        usual: float,
    ) -> list[Exhibit]:
        """Show the likeliest false alarms, and hits and misses that are spread through theirs."""
        hits, alarms, misses = self.outcomes(events)
        chosen = {"false alarm": alarms[:SHOWN], "miss": _spread(misses), "hit": _spread(hits)}
        exhibits = []
        for outcome, rows in chosen.items():
            for number, kind, start, end, probability in rows.tolist():
                recording = recordings[number]
                start, end = max(start, 0), min(end, recording.seconds)
                margin = min(
                    2 * max(usual, end - start), max(0, modality.previewed - end + start) / 2
                )
                first = max(start - margin, 0)
                last = min(end + margin, first + modality.previewed, recording.seconds)
                with suppress(InputError, ValueError):
                    [preview] = modality.previews(recording, [Place(first, last)])
                    box = (start - first) / (last - first), min(1, (end - first) / (last - first))
                    event = recording.title, start, end, self.classes[kind], probability
                    shown = preview.picture, preview.sound, preview.caption
                    exhibits.append(Exhibit(outcome, *event, box, *shown))
        return exhibits

    def _choose(self, ranking: Ranking, marks: Array) -> Array:
        if self.threshold is not None:
            return np.full(len(self.classes), float(self.threshold))
        common, kinds = ranking.best_threshold(len(marks)), ranking.events["kind"]
        counts = enumerate(np.bincount(marks["kind"], minlength=len(self.classes)).tolist())
        return np.array([ranking.take(kinds == k).best_threshold(n, common) for k, n in counts])

    def _of_class(
        self, kind: int, ranking: Ranking, hits: Array, alarms: Array, threshold: float
    ) -> ClassScores:
        marks, found, false = (int((x["kind"] == kind).sum()) for x in (self.marks, hits, alarms))
        if not marks:
            return ClassScores(0, None, threshold, None, None)
        right = ranking.marks[ranking.events["kind"] == kind] >= 0
        average = float((right.cumsum() / np.arange(1, len(right) + 1))[right].sum() / marks)
        precision = found / (found + false) if found + false else None
        return ClassScores(marks, average, threshold, precision, found / marks)

    def _listed(self, rows: Array) -> list[Mistake]:
        return [
            Mistake(self.names[number], round(max(start, 0), 6), round(end, 6), self.classes[kind])
            for number, kind, start, end, _ in rows[:LISTED].tolist()
        ]

    def _clusters(self, events: Array) -> Array:
        return self.timeline.cluster(self.timeline.places(events))

    def _resamples(self) -> Array:
        """Return weights for the clusters: a row of ones, and a row for each bootstrap sample."""
        timeline = self.timeline
        count = min(MAX_CLUSTERS, int(timeline.clusters.max()) + 1)
        places = np.append(timeline.offsets[timeline.tested], timeline.places(self.marks))
        present = np.unique(timeline.cluster(places) % count)
        weights, rng = np.ones((1 + RESAMPLES, count)), np.random.default_rng(0)
        shares = np.full(len(present), 1 / len(present))
        weights[1:, present] = rng.multinomial(len(present), shares, RESAMPLES)
        return weights


def _between(high: float, low: float) -> float:
    """Return a round probability that is halfway in log-odds from an event to the next below."""
    low = max(low, min(RIPPLES, high / 2))
    odds = np.sqrt(high / (1 - high) * low / (1 - low))
    rounded = (float(f"{odds / (1 + odds):.{digits}g}") for digits in range(2, 9))
    return next((x for x in rounded if low < x <= high), float(high))


def _estimate(draws: Array) -> Estimate:
    """The first is the sample itself, and the rest are the bootstrap's."""
    low, high = np.nanquantile(draws[1:], [0.025, 0.975])
    return Estimate(float(draws[0]), float(min(low, draws[0])), float(max(high, draws[0])))


def _widened(estimate: Estimate, marks: int) -> Estimate:
    """A bootstrap can't draw a mistake that it never saw, so few marks set a least width."""
    least = wilson(estimate.value, marks, marks)
    return Estimate(estimate.value, min(estimate.low, least.low), max(estimate.high, least.high))


def _spread(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(SHOWN, len(rows))).astype(int)])
