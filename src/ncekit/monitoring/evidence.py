"""From signs to one score, and from that score to surprise and thresholds."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ncekit.data.recordings import Floats, Ints, Numbers
from ncekit.monitoring.signs import NETWORK_SIGNS, Sign

ONE_SIDED = ("shape", "prediction", "context")
BLOCKS, RECURRING = 32, 0.8
"""A peak that shows in a fifth of the blocks of normal data is usual."""
MAX_FREEDOM, FREEDOM_A_DRAW, CORRELATED_SAMPLES = 30, 2, 8192
LEEWAY = 1.0
"""The deviations of a quicker mean by which a slower one may exceed it."""
BEYOND, RANGE_DRAWS = 5.0, 200
"""How much more a distance counts from a deviation past all that was seen in so many draws."""
SUDDEN, SUDDEN_WEIGHT = 10.0, 0.1
"""The nats from which one sign counts by itself, and how much."""
LEVELS, FEWEST_ABOVE, MAX_SHARE = 64, 50, 0.3
ANCHOR, MAX_CROSSINGS = 40, 10_000
CAUTION = 0.7
USUAL_FALL, PRIOR_SHARE = 0.4, 0.2
"""Where the peaks are few, the fall is drawn towards a usual one."""


@dataclass(frozen=True)
class SignDistributions:
    """Each sign of each channel follows Student's t. All are (signs, channels).

    A sign that wanders slowly was seen in few independent states, and so gets heavy tails. That
    keeps a drifting temperature from drowning the other channels.
    """

    floors: Numbers
    """Distances are compared as logarithms, after adding these."""
    centres: Numbers
    scales: Numbers
    draws: Numbers
    """How many independent ones the normal data was worth."""
    lows: Numbers
    highs: Numbers
    """The farthest that each went from its centre."""

    @classmethod
    def fit(cls, values: Floats, signs: list[Sign]) -> Self:
        """`values` are (samples, signs, channels), held out, in order, and NaN where unknown."""
        fitted = np.zeros((6, *values.shape[1:]))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for number, sign in enumerate(signs):
                fitted[:, number] = _fit_sign(values[:, number].astype(float), sign)
        return cls(*fitted)

    def evidence(self, values: Floats, signs: list[Sign]) -> Numbers:
        """Weigh the signs, as (samples, signs, channels). An unknown one gives none."""
        found, bound = np.empty_like(values, float), np.inf
        for number, sign in enumerate(signs):
            floor, centre, scale, draws, low, high = (x[number] for x in vars(self).values())
            value = _compressed(values[:, number], sign, floor) - centre
            distance = np.fmax(value if sign.kind in ONE_SIDED else np.abs(value), 0)
            # Once the quicker mean is back to normal, a slow one only remembers what is over.
            if number and signs[number - 1].kind == sign.kind != "shape":
                distance = np.minimum(distance, bound)
            bound = distance + LEEWAY * scale
            seen = (value > 0) * (high + low) - low
            beyond = np.fmax((distance - seen) / scale - 1, 0)
            distance = distance / scale + BEYOND * (draws >= RANGE_DRAWS) * beyond
            freedom = np.clip(FREEDOM_A_DRAW * draws, 1, MAX_FREEDOM)
            nats = (freedom + 1) / 2 * np.log1p(np.square(distance) / freedom)
            sudden = SUDDEN_WEIGHT * (nats - SUDDEN).clip(0)
            found[:, number] = _weight_of(sign) / 100 * nats + sudden
        return found


@dataclass(frozen=True)
class SignWeights:
    """How the channels' signs and the network's varied in normal data."""

    channels: SignDistributions
    network: SignDistributions
    measures: Numbers
    """(2, 2): the centres and the scales of the network's two measures."""


class CombinedScores(NamedTuple):
    """The evidence of a fault at each sample."""

    scores: Numbers
    channels: Numbers
    """(samples, channels): each one's part in the score."""
    signs: Ints
    """The number of the sign that counts most in the leading channel, or −1 for the network's."""


class Combiner:
    """Sums up the signs of one run. A fault in one channel isn't lost among many quiet ones."""

    def __init__(self, weights: SignWeights, signs: list[Sign]) -> None:
        self._weights, self._signs, self._hold = weights, signs, PeakHold()

    def push(self, of_channels: Floats, of_network: Floats) -> CombinedScores:
        """Both are signs, (samples, signs, channels), where the network has one channel."""
        each = self._weights.channels.evidence(of_channels, self._signs)
        network = self._weights.network.evidence(of_network, NETWORK_SIGNS).sum(1)
        held = np.exp(self._hold.push(np.log(np.column_stack([each.sum(1), network]) + 1e-3)))
        channels, samples = held[:, :-1], np.arange(len(held))
        leading = each[samples, :, channels.argmax(1)]
        signs = np.where(network[:, 0] > leading.sum(1), -1, leading.argmax(1))
        return CombinedScores(
            np.log(np.linalg.norm(channels, axis=1) + held[:, -1]), channels, signs
        )


@dataclass(frozen=True)
class ScoreDistribution:
    """How high the score, which is a logarithm, goes on normal data, and how often.

    Rises through a level are counted, and not the samples above it. So however neighbouring
    samples depend on each other, one excursion is one alarm.
    """

    quantiles: Numbers
    """(2, levels): scores, and −log of the share of samples above each."""
    crossings: Numbers
    """The highest level that was risen through once, twice, and so on."""

    @classmethod
    def fit(cls, runs: Sequence[Numbers]) -> Self:
        runs = [run.round(9) for run in runs]  # Or a held peak would seem to rise by rounding.
        scores = np.concatenate(runs)
        surprises = np.linspace(0, math.log(max(len(scores) / FEWEST_ABOVE, 5)), LEVELS)
        levels = np.quantile(scores, 1 - np.exp(-surprises)) + 1e-9 * np.arange(LEVELS)
        before = np.concatenate([np.append(-np.inf, run[:-1]) for run in runs])
        # Coming down, each rise begins to count at its top, and stops at its bottom.
        edges = np.concatenate([scores[scores > before], before[scores > before]])
        order = (-edges).argsort(kind="stable")
        counts = np.maximum.accumulate(np.where(order < len(edges) / 2, 1, -1).cumsum())
        crossings = edges[order][np.diff(counts, prepend=0) > 0][:MAX_CROSSINGS]
        enough = np.count_nonzero(crossings >= np.quantile(scores, 1 - MAX_SHARE))
        return cls(np.stack([levels, surprises]), crossings[: max(1, enough)])

    @property
    def fall(self) -> float:
        """How much higher a level must be, to be risen through e times less often."""
        excesses = (peaks := self.crossings[:ANCHOR])[:-1] - peaks[-1]
        # A fault or two in the normal data mustn't set it.
        excesses = np.minimum(excesses, 4 * np.median(excesses)) if len(excesses) else excesses
        prior = PRIOR_SHARE * (ANCHOR - len(peaks))
        return float((excesses.sum() + prior * USUAL_FALL) / (len(excesses) + prior) + 1e-6)

    def level(self, alarms: float) -> float:
        """Find the score that data as long as the normal data would rise through so often.

        The highest peaks are fitted with an exponential tail. Past the very highest it is taken to
        be heavier, since slow signs stray further than a short stretch shows.
        """
        if alarms >= (anchor := min(ANCHOR, len(self.crossings))):
            return float(np.interp(alarms, np.arange(1, len(self.crossings) + 1), self.crossings))
        rarer = math.log(anchor / alarms) + CAUTION * max(0.0, -math.log(alarms))
        return float(self.crossings[anchor - 1] + self.fall * rarer)

    def surprise(self, scores: Numbers) -> Floats:
        """Return −log of the share of normal samples that score as high."""
        beyond = (scores - self.quantiles[0, -1]).clip(0) / self.fall
        return np.asarray(np.interp(scores, *self.quantiles) + beyond, np.float32)


class PeakHold:
    """Holds each peak briefly and then lets it fall slowly, so that an alarm doesn't flicker."""

    HELD, FALLING = 4, 32
    """The samples for which a peak is held, and in which it then falls by 1."""

    def __init__(self) -> None:
        self._recent: Numbers | None = None

    def push(self, scores: Numbers) -> Numbers:
        """`scores` are logarithms, (samples, any)."""
        if self._recent is None:
            self._recent = np.full((self.HELD, scores.shape[1]), -np.inf)
        seen = np.asfortranarray(np.concatenate([self._recent, scores]))
        ramp = np.arange(len(seen))[:, None] / self.FALLING
        falling = np.maximum.accumulate(seen + ramp) - ramp
        self._recent = falling[-self.HELD :]
        return reduce(np.maximum, (falling[n : n + len(scores)] for n in range(self.HELD + 1)))


def _weight_of(sign: Sign) -> float:
    """A slow sign counts more, as it has fewer chances to stray."""
    return float((sign.span / (4 if sign.kind == "shape" else 1)) ** 0.5)


def _compressed(values: Floats | Numbers, sign: Sign, floors: Numbers) -> Numbers:
    return np.asarray(np.log(values + floors) if sign.kind == "shape" else values)


def _fit_sign(values: Numbers, sign: Sign) -> Numbers:
    floors = 0.3 * np.nan_to_num(np.nanmedian(values, 0)) + 1e-3
    values, is_one_sided = _compressed(values, sign, floors), sign.kind in ONE_SIDED
    is_centred = is_one_sided or sign.kind == "noise"
    centres = np.nan_to_num(np.nanmedian(values, 0)) * is_centred
    sizes, draws = np.abs(values - centres), _independent_draws(values)
    blocks = np.array_split(values - centres if is_one_sided else sizes, min(BLOCKS, len(values)))
    peaks = np.nanquantile([np.nanmax(block, 0) for block in blocks], RECURRING, 0)
    expected = -ndtri((1 - RECURRING ** (0.5 / np.maximum(draws / BLOCKS, 1))) / 2)
    scales = np.fmax(np.nanquantile(sizes, 0.9, 0) / ndtri(0.95), peaks / expected)
    scales = np.where(np.isnan(scales), np.inf, np.maximum(scales, 1e-3))
    extremes = (np.nan_to_num(x(values, 0) - centres) for x in (np.nanmin, np.nanmax))
    return np.stack([floors, centres, scales, draws, *extremes])


def _independent_draws(values: Numbers) -> Numbers:
    """Count what each column is worth, by its autocorrelation up to its first zero."""
    some = values[:CORRELATED_SAMPLES]
    power = np.abs(np.fft.rfft(np.nan_to_num(some - np.nanmean(some, 0)), 2 * len(some), 0)) ** 2
    sums = np.fft.irfft(power, 2 * len(some), 0)[: len(some)]
    memory = 2 * (sums * np.cumprod(sums > 0, 0)).sum(0) / (sums[0] + 1e-300) - 1
    return np.asarray((~np.isnan(values)).sum(0) / np.maximum(memory, 1))
