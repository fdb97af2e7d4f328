"""Scoring events against marks: average precision, and recall against false alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncekit.evaluation.detection import ClassScores, Detection, Mistake, Tally
from ncekit.evaluation.intervals import Array, Estimate, wilson
from ncekit.evaluation.scores import Evaluation, Question
from ncekit.evaluation.splits import FOLDS
from ncekit.evaluation.timeline import Timeline
from ncekit.events.matching import Matching, Ranking

RESAMPLES, MAX_CLUSTERS, LISTED = 1000, 200, 10
# Confident events in unmarked time get a warning from this count, and this share of the marks.
OVERLOOKED, OVERLOOKED_SHARE = 3, 0.05


@dataclass(frozen=True)
class Judge:
    """Scores the events that lie in the timeline's held-out time."""

    all_marks: Array
    timeline: Timeline
    matching: Matching
    names: Sequence[str]
    """Of the recordings."""
    classes: Sequence[str]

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

    def threshold(self, events: Array) -> float:
        return self.rank(events).best_threshold(len(self.marks))

    def outcomes(self, events: Array, threshold: float) -> tuple[Array, Array, Array]:
        """Return the hits and the false alarms, the likeliest first, and the missed marks."""
        ranking = self.rank(events)
        said = ranking.take(ranking.events["probability"] >= threshold)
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
        draws = {name: self.precisions(own) for name, own in events.items()}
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
        """Describe the first's events at their best threshold, beside the others' tradeoffs."""
        own, hours = next(iter(events.values())), float(self.timeline.tested_seconds.sum()) / 3600
        hits, alarms, misses = self.outcomes(own, threshold := self.threshold(own))
        ranking, count = self.rank(own), len(self.marks)
        return Detection(
            threshold=threshold,
            recall=len(hits) / count,
            false_alarms_per_hour=len(alarms) / hours,
            hours=hours,
            tradeoffs={name: self.rank(x).tradeoff(count, hours) for name, x in events.items()},
            false_alarms=self._listed(alarms),
            misses=self._listed(misses),
            classes={name: self._of_class(ranking, n) for n, name in enumerate(self.classes)},
        )

    def tallies(self, events: Array, threshold: float) -> dict[str, Tally]:
        """Count each class's outcomes in each independent part of the held-out time."""
        _, alarms, misses = self.outcomes(events, threshold)
        parts = self.timeline.clusters % MAX_CLUSTERS
        hours = np.bincount(parts, self.timeline.tested_seconds) / 3600

        def count(rows: Array, kind: int) -> Array:
            own = self._clusters(rows[rows["kind"] == kind]) % MAX_CLUSTERS
            return np.asarray(np.bincount(own, minlength=len(hours))[hours > 0])

        tallies = {}
        for kind, name in enumerate(self.classes):
            marks, missed, false = (count(x, kind) for x in (self.marks, misses, alarms))
            columns = marks, marks - missed, false, hours[hours > 0]
            tallies[name] = Tally(*(x.tolist() for x in columns))
        return tallies

    def overlooked(self, events: Array) -> int:
        """Count the events that touch no mark and are as likely as a usual hit, if many do."""
        hits, alarms, _ = self.outcomes(events, self.threshold(events))
        if 2 * len(hits) < len(self.marks):
            return 0
        confident = alarms[alarms["probability"] >= np.median(hits["probability"])]
        marks, count = self.all_marks, 0
        for recording in np.unique(confident["recording"]):
            own, near = (x[x["recording"] == recording] for x in (confident, marks))
            begun = np.sort(near["start"]).searchsorted(own["end"])
            count += int((begun == np.sort(near["end"]).searchsorted(own["start"])).sum())
        return count * (count >= max(OVERLOOKED, OVERLOOKED_SHARE * len(self.marks)))

    def _of_class(self, ranking: Ranking, kind: int) -> ClassScores:
        """Its precision and recall are in parts of the time, each at the other parts' threshold."""
        own, marked = ranking.take(ranking.events["kind"] == kind), self.marks["kind"] == kind
        if not (count := int(marked.sum())):
            return ClassScores(0, None, None, None, None)
        right = own.marks >= 0
        average = float((right.cumsum() / np.arange(1, len(right) + 1))[right].sum() / count)
        of_marks, of_events = self._clusters(self.marks), self._clusters(own.events)
        if len(present := np.unique(of_marks[marked])) < 2:
            return ClassScores(count, average, own.best_threshold(count), None, None)
        of_events[right] = of_marks[own.marks[right]]
        folds = min(FOLDS, len(present))
        of_marks, of_events = (present.searchsorted(x) % folds for x in (of_marks, of_events))
        thresholds = [
            own.take(of_events != n).best_threshold(int((of_marks[marked] != n).sum()))
            for n in range(folds)
        ]
        said = own.events["probability"] >= np.array(thresholds)[of_events]
        hits = int((said & right).sum())
        precision = hits / int(said.sum()) if said.any() else None
        return ClassScores(count, average, own.best_threshold(count), precision, hits / count)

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


def _estimate(draws: Array) -> Estimate:
    """The first is the sample itself, and the rest are the bootstrap's."""
    low, high = np.nanquantile(draws[1:], [0.025, 0.975])
    return Estimate(float(draws[0]), float(min(low, draws[0])), float(max(high, draws[0])))


def _widened(estimate: Estimate, marks: int) -> Estimate:
    """A bootstrap can't draw a mistake that it never saw, so few marks set a least width."""
    least = wilson(estimate.value, marks, marks)
    return Estimate(estimate.value, min(estimate.low, least.low), max(estimate.high, least.high))
