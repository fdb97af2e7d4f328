"""Checking whether a series is only noise that was repeated, interpolated or sparsely sampled.

A model can predict such a series well, since it can learn when the next value is due and how the
rows in between are filled. That says nothing about the sensor.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy import fft

from ncekit.cpc.steadiness import MAX_CHANNELS, STEADY, check_series
from ncekit.evaluation.intervals import Array
from ncekit.outputs.verdict import Check

Clips = Sequence[Array]
"""Stretches of one channel."""
MAX_READINGS_SHARE, MIN_READINGS = 0.8, 16
QUANTILES, LAGS = (0.03, 0.25, 0.5, 0.75, 0.97), np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
# Chance almost never gives a greater χ², in a table of six by six or for a correlation.
TABLE_LIMIT, CORRELATION_LIMIT = 70, 18
# The squared correlation that a resampler's ringing may leave, and the most that chance excuses.
RINGING, MAX_DEPENDENCE = 0.03, 1.0
# In interquartile ranges. Gaussian noise spans 4, and rare events far more.
MAX_RANGE = 12
STRETCHED = Check(
    "change",
    "doubt",
    "The input is noise that was repeated, interpolated or sparsely sampled: the rows between "
    "readings can be predicted, but the readings can't.",
    "Set --rate to that of the sensors, and check that the log holds the events that you expect.",
)


def is_stretched_noise(clips: Iterable[Array]) -> bool:
    """Tell whether every channel is noise, and one or more is repeated, interpolated or sparse.

    A clip is (rows, channels).
    """
    thinned = [x[:, :: 1 + x.shape[1] // MAX_CHANNELS] for x in clips if len(x) > 2]
    found = False
    for number in range(thinned[0].shape[1] if thinned else 0):
        channel = [x[:, number].astype(float) for x in thinned]
        if not any(map(np.ptp, channel)):
            continue
        if any(map(_is_noise, _readings(channel))) or _is_smoothed_noise(channel):
            found = True
        elif not (_is_noise(channel) or check_series(x[:, None] for x in channel) is STEADY):
            return False
    return found


def _readings(clips: Clips) -> Iterator[Clips]:
    """Yield the sensor's readings, for each way of filling the other rows that fits the clips."""
    filler, rows = np.median(np.concatenate(clips)), sum(map(len, clips))
    held = [x[np.diff(x, prepend=np.nan) != 0] for x in clips]
    sparse = [x[x != filler] for x in clips]
    for readings in (held, sparse, _corners(clips)):
        if MIN_READINGS <= sum(map(len, readings)) <= MAX_READINGS_SHARE * rows:
            yield readings


def _corners(clips: Clips) -> Clips:
    """Return the values between which the clips are straight lines, or none if they aren't."""
    least = 0.05 * np.median(np.concatenate([np.abs(np.diff(x)) for x in clips]))
    corners, error = [], 0.0
    for x in clips:
        bent = np.abs(np.diff(x, 2)) > least
        # A corner that falls between two rows bends both.
        places = 1 + np.flatnonzero(np.diff(bent, prepend=False) & bent)
        ends = np.concatenate([[0], places, [len(x) - 1]])
        error += np.square(x - np.interp(np.arange(len(x)), ends, x[ends])).sum()
        # With few levels, many readings lie in line with their neighbours, but keep the beat.
        beat = np.gcd.reduce(np.diff(places))
        corners.append(x[places[0] :: beat] if beat > 1 else x[places])
    return corners if error < 0.1 * sum(len(x) * x.var() for x in clips) else []


def _is_noise(clips: Clips) -> bool:
    """Tell whether the values are independent draws, a random walk, or something in between."""
    clips = [x for x in clips if len(x) > 1]
    if not any(map(np.ptp, clips)):
        return False
    centred = [x - x.mean() for x in clips]
    correlation = sum(x[1:] @ x[:-1] for x in centred) / sum(x @ x for x in centred)
    steps = [x[1:] - correlation * x[:-1] for x in centred]
    return any(_are_independent(x, LAGS, 1, 0) for x in (clips, steps))


def _is_smoothed_noise(clips: Clips) -> bool:
    """Tell whether all dependence ends where the first fall of the autocorrelation does.

    That is so for white noise after any interpolation. Detail on a finer scale, rare events, or
    any dependence further on speaks for structure.
    """
    centred = [x - x.mean() for x in clips]
    values, longest = np.concatenate(centred), max(map(len, clips))
    sums = np.zeros(longest)
    for x in centred:
        sums[: len(x)] += fft.irfft(np.abs(fft.rfft(x, 2 * len(x))) ** 2)[: len(x)]
    correlations = sums / sums[0]
    below = int(np.argmax(correlations < 0.5))
    half = float(np.interp(0.5, correlations[[below, below - 1]], [below, below - 1]))
    near, far = np.interp([half / 4, 2 * half], np.arange(longest), correlations)
    is_smooth, ends_sharply = near > 0.93, far < 0.15 and len(values) > 200 * half
    if half < 0.75 or not (is_smooth or ends_sharply):
        return False
    lowest, low, high, highest = np.quantile(values, [0.005, 0.25, 0.75, 0.995])
    if highest - lowest > MAX_RANGE * (high - low):
        return False
    lags = np.ceil((2.5 + LAGS / 2) * half).astype(int)
    return any(_are_independent(x, lags, 2 * half, RINGING) for x in (clips, centred))


def _are_independent(clips: Clips, lags: Array, stretch: float, allowed: float) -> bool:
    """Tell whether values say nothing about those `lags` later, by tables of their quantiles.

    `stretch` rows count as one draw, and a mean square contingency of `allowed` is let pass.
    """
    step, size = max(1, int(stretch / 4)), len(QUANTILES) + 1
    edges = np.quantile(np.concatenate([x[::step] for x in clips]), QUANTILES)
    # Values that equal an edge may be most of a channel, and mustn't fall in with all others.
    bins = [(edges.searchsorted(x) + edges.searchsorted(x, "right")) // 2 for x in clips]
    ranks, spread = np.arange(size), np.concatenate(bins).var()
    for lag in lags:
        pairs = np.concatenate([x[:-lag:step] * size + x[lag::step] for x in bins])
        if (draws := len(pairs) * step / stretch) < MIN_READINGS:
            return bool(lag > lags[0])
        table = np.bincount(pairs, minlength=size**2).reshape(size, size) / len(pairs)
        expected = np.outer(table.sum(1), table.sum(0))
        dependence = np.sum((table - expected) ** 2 / np.maximum(expected, 1 / draws))
        trend = (ranks @ (table - expected) @ ranks / max(spread, 1e-9)) ** 2
        if dependence > min(allowed + TABLE_LIMIT / draws, MAX_DEPENDENCE):
            return False
        if trend > allowed + CORRELATION_LIMIT / draws:
            return False
    return True
