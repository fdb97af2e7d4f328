"""Correcting a count for a detector's misses and false alarms, with an interval."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ncekit.data.recordings import Numbers
from ncekit.errors import InputError
from ncekit.evaluation.detection import Tally
from ncekit.evaluation.intervals import Array, Estimate

DRAWS, TAIL = 4000, 0.025
# How recordings may differ: the deviation of the log-odds of recall, or of a rate over its mean.
SPREADS = np.linspace(0.025, 2.975, 60)
# The scales of its half-Cauchy priors. Wind and rain move false alarms more than they move recall.
RECALL_SPREAD, ALARM_SPREAD = 0.3, 0.6
# Where a mean may lie, as log-odds or a logarithm, about the pooled one. They are densest there.
OFFSETS = np.sinh(np.linspace(-8.5, 8.5, 201)) / 250


@dataclass(frozen=True)
class Correction:
    """What one class's tallies say about its recall and its false alarms.

    Each recording has its own recall, from a beta distribution, and its own rate of false alarms,
    from a gamma distribution. The tallies give a posterior for the mean and the spread of each.
    """

    recall: float
    false_alarms_per_hour: float
    recalls: Numbers
    """(2, draws): the mean and the spread, from their posterior."""
    rates: Numbers
    """The same for false alarms an hour."""
    _known: dict[tuple[float, ...], Estimate] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, tally: Tally) -> "Correction | None":
        """Fit the tallies. Return None if no mark was found, since no count then says anything."""
        parts = _checked(tally)
        marks, hits, alarms, hours = parts[:, parts[3] > 0]
        if not hits.any():
            return None
        rng = np.random.default_rng(0)
        recalls, rates = _recalls(marks, hits, rng), _rates(alarms, hours, rng)
        return cls(
            float(hits.sum() / marks.sum()), float(alarms.sum() / hours.sum()), recalls, rates
        )

    def correct(self, counts: Array, hours: Numbers) -> Estimate:
        """Estimate how many events there were, from each recording's count and hours searched.

        The estimate is (count − false alarms an hour × hours) / recall, or 0 if that is less.
        The interval is 95%, and is for the events that happened, not for their long-run rate.
        """
        shares = map(_effective_number, (hours, counts if counts.any() else hours))
        facts = counts.sum(), hours.sum(), *shares
        # An archive has many hours that are alike, and each takes thousands of draws.
        if (key := tuple(round(float(x), 9) for x in facts)) not in self._known:
            self._known[key] = self._estimate(*key)
        return self._known[key]

    def _estimate(self, count: float, searched: float, timed: float, counted: float) -> Estimate:
        """`timed` and `counted` are the effective numbers of recordings, by hours and by count."""
        rng, shape = np.random.default_rng(1), timed / self.rates[1] ** 2
        hits = count - rng.poisson(rng.gamma(shape, self.rates[0] * searched / shape))
        mean, spread = self.recalls
        recall = rng.beta(*_beta(mean, spread / np.sqrt(counted)))
        # With Jeffreys' prior on the rate of events, the misses are negative binomial.
        found = np.maximum(hits, 0)
        events = found + rng.negative_binomial(found + 0.5, np.maximum(recall, 1e-6))
        low, high = np.quantile(events, [TAIL, 1 - TAIL], method="inverted_cdf")
        value = max(count - self.false_alarms_per_hour * searched, 0) / self.recall
        return Estimate(float(value), float(min(low, value)), float(max(high, value)))


def _checked(tally: Tally) -> Numbers:
    """Return (4, parts): the marks, hits, false alarms and hours."""
    lists: list[Sequence[float]] = [tally.marks, tally.hits, tally.false_alarms, tally.hours]
    if len({len(x) for x in lists}) == 1:
        parts = np.array(lists, float)
        if (np.isfinite(parts) & (parts >= 0)).all() and (parts[1] <= parts[0]).all():
            return parts
    raise InputError("The detector's tallies of marks don't add up. Make the detector again.")


def _recalls(marks: Numbers, hits: Numbers, rng: np.random.Generator) -> Numbers:
    """Draw the mean recall and its spread, with a beta-binomial likelihood."""
    pooled = (hits.sum() + 0.5) / (marks.sum() + 1)
    means = special.expit(special.logit(pooled) + OFFSETS)[:, None]
    a, b = _beta(means, SPREADS)
    log_density = np.log(means * (1 - means)) / 2 - len(marks) * special.betaln(a, b)
    for found, missed in zip(hits, marks - hits, strict=True):
        log_density += special.betaln(a + found, b + missed)
    return _draw(means, log_density, RECALL_SPREAD, rng)


def _rates(alarms: Numbers, hours: Numbers, rng: np.random.Generator) -> Numbers:
    """Draw the mean rate of false alarms and its spread, with a negative binomial likelihood."""
    means = (alarms.sum() + 0.5) / hours.sum() * np.exp(OFFSETS)[:, None]
    shape = SPREADS**-2
    log_density = np.log(means) / 2 - len(alarms) * special.gammaln(shape)
    for count, length in zip(alarms, hours, strict=True):
        odds = means * length / shape
        log_density += special.gammaln(shape + count) + count * np.log(odds)
        log_density -= (shape + count) * np.log1p(odds)
    return _draw(means, log_density, ALARM_SPREAD, rng)


def _draw(means: Numbers, log_density: Numbers, scale: float, rng: np.random.Generator) -> Numbers:
    """Draw from a grid of (means, spreads), whose density lacks only the prior on the spread."""
    prior = -np.log1p((SPREADS / scale) ** 2)
    log_density = log_density + prior + np.log(np.gradient(OFFSETS))[:, None]
    cells = rng.choice(log_density.size, DRAWS, p=special.softmax(log_density).ravel())
    rows, columns = np.unravel_index(cells, log_density.shape)
    return np.stack([means[rows, 0], SPREADS[columns]])


def _beta(mean: Numbers, spread: Numbers) -> tuple[Numbers, Numbers]:
    """Return the parameters of a beta with this mean, whose log-odds have about this deviation."""
    return 1 / (spread**2 * (1 - mean)), 1 / (spread**2 * mean)


def _effective_number(weights: Array) -> float:
    """Return how many equal recordings would average out their differences as well as these."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 1.0
