"""How often the 95% intervals of corrected counts hold the true number of events, in simulation."""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from common import header, row, size, some
from scipy.special import expit, logit

from ncekit.evaluation.detection import Tally
from ncekit.events.correction import Correction

RUNS = size(1000, 5)
HOURS = 1 / 6
# How many recordings a count is of.
COUNTED = (1, 12, 300)


@dataclass(frozen=True)
class Survey:
    """Recordings of about ten minutes. Rates are for an hour."""

    marked: int = 10
    events: float = 60
    recall: float = 0.8
    false_alarms: float = 6
    spread: float = 0.4
    """Between recordings: of the log-odds of recall, and half that of the log of false alarms."""
    splits: float = 0
    """The share of hits that bring a false alarm, as when a call is found in two pieces."""
    marked_recall: float | None = None
    """The recall in the marked recordings, if they aren't a fair sample."""

    def tally(self, recordings: int, rng: np.random.Generator) -> Tally:
        """Simulate recordings. Their differences aren't of the forms that the correction fits."""
        hours = HOURS * rng.uniform(0.5, 1.5, recordings)
        events = rng.poisson(self.events * hours * rng.gamma(2, 1 / 2, recordings))
        hits = rng.binomial(events, expit(rng.normal(logit(self.recall), self.spread, recordings)))
        noisiness = rng.lognormal(-2 * self.spread**2, 2 * self.spread, recordings)
        false_alarms = rng.poisson(self.false_alarms * hours * noisiness + self.splits * hits)
        return Tally(*(x.tolist() for x in (events, hits, false_alarms, hours)))


SURVEYS = {
    "The usual: 100 marks in 10 recordings": Survey(),
    "Few marks: 30 in 3 recordings": Survey(marked=3),
    "Many marks: 1,000 in 100 recordings": Survey(marked=100),
    "Rare events: 6 an hour, 30 marks": Survey(marked=30, events=6, false_alarms=2),
    "Common events: 1,200 an hour": Survey(events=1200, false_alarms=60),
    "A weak detector: recall 0.4, 30 false alarms an hour": Survey(recall=0.4, false_alarms=30),
    "A weak detector with few marks": Survey(marked=3, recall=0.4, false_alarms=30),
    "A strong detector: recall 0.97, 1 false alarm an hour": Survey(recall=0.97, false_alarms=1),
    "A strong detector of common events": Survey(events=1200, recall=0.97, false_alarms=20),
    "Recordings all alike": Survey(spread=0),
    "Recordings twice as different": Survey(spread=0.8),
    "Common events, all marked in 1 recording": Survey(marked=1, events=1200, false_alarms=60),
    "Common events, a tenth of them found twice": Survey(events=1200, splits=0.1),
    "An unfair sample: recall 0.9 where marked, 0.7 elsewhere": Survey(
        recall=0.7, marked_recall=0.9
    ),
}


def trial(survey: Survey, rng: np.random.Generator) -> list[tuple[bool, float, float, float]]:
    """For each size of count: whether it is covered, its half-width, and two errors, as shares."""
    marked = replace(survey, recall=survey.marked_recall or survey.recall)
    while (correction := Correction.of(marked.tally(survey.marked, rng))) is None:
        pass  # With no mark found, no estimate is given.
    results = []
    for recordings in COUNTED:
        new = survey.tally(recordings, rng)
        counts, truth = np.add(new.hits, new.false_alarms), sum(new.marks)
        found = correction.correct(counts, np.array(new.hours))
        sizes = (found.high - found.low) / 2, counts.sum() - truth, found.value - truth
        results.append((found.low <= truth <= found.high, *np.abs(sizes) / max(truth, 1)))
    return results


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    covered = [f"Covered, of {number}" for number in COUNTED]
    header("Survey", *covered, "Half-width", "Error of the count", "Of the estimate")
    for name, survey in some(SURVEYS.items()):
        rng = np.random.default_rng(0)
        results = np.array([trial(survey, rng) for _ in range(RUNS)])
        shares = [f"{x:.1%}" for x in results[:, :, 0].mean(0)]
        row(name, *shares, *(f"{x:.0%}" for x in np.median(results[:, -1, 1:], 0)))


if __name__ == "__main__":
    main()
