"""What a set of series is like: its rate, its sizes and how smooth it is."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncekit.data.recordings import NothingReadError, Numbers, Recording, Skips
from ncekit.data.series import logs
from ncekit.errors import InputError, warn

# How many pieces are sampled, the most samples in each, and the lags of their autocorrelation.
PIECES, PIECE, LAGS = 128, 1024, 128
MAX_UPSAMPLING, MAX_SLOWER = 1000, 50


@dataclass(frozen=True)
class SeriesStats:
    """The sizes, scales and smoothness of a set of series."""

    rows: int
    length: int
    """Of the unbroken run that a typical row lies in."""
    smoothness: float
    """The lag at which a typical channel's autocorrelation falls to a half."""
    centres: Numbers
    scales: Numbers
    """0 for a constant channel."""
    changes: Numbers
    """The deviation of each scaled channel's change from one sample to the next."""


def usual_rate(recordings: Sequence[Recording]) -> float:
    """Return the median rate over all rows, rounded if it or its period is nearly round."""
    rates, rows = np.array(sorted((x.rate, len(x.log.times)) for x in recordings)).T
    rate = float(rates[rows.cumsum().searchsorted(rows.sum() / 2)])
    for digits in range(1, 7):
        for near in (float(f"{rate:.{digits}g}"), 1 / float(f"{1 / rate:.{digits}g}")):
            if math.isclose(near, rate, rel_tol=1e-3 if digits < 4 else 1e-5):
                return near
    return rate


def drop_too_slow(
    recordings: list[Recording], rate: float, slowest: float, skips: Skips
) -> list[Recording]:
    """Leave out the files that are far slower than `slowest`, the rate of the training data.

    Interpolating them would take much time and memory, and give only straight lines.
    """
    alone = len({x.name for x in recordings}) == 1
    for x in recordings:
        with skips.tolerating(x.name, alone):
            if x.rate * MAX_SLOWER < slowest:
                raise InputError(
                    f"{x.name}: has a row every {1 / x.rate:,.3g} s, which is far too slow for the "
                    f"model's rate of {rate:,.6g} Hz. Check its clock with ncekit inspect, or fit "
                    "a model on logs of this rate."
                )
    if not (kept := [x for x in recordings if x.name not in skips.causes]):
        raise NothingReadError
    if others := [x for x in kept if not slowest / 1.5 < x.rate < 1.5 * max(rate, slowest)]:
        more = f", as are {len(others) - 1:,} more recordings" * (len(others) > 1)
        warn(
            f"{others[0].name}: has {others[0].rate:,.6g} rows a second, and is resampled to the "
            f"model's {rate:,.6g}{more}."
        )
    return kept


def measure_series(recordings: Sequence[Recording], rate: float) -> SeriesStats:
    """Estimate the statistics from random pieces of all the recordings, resampled to `rate`."""
    if rate > MAX_UPSAMPLING * usual_rate(recordings):
        raise InputError(
            f"A rate of {rate:g} Hz is far above the data's. Lower --rate, or drop it."
        )
    runs = [(x.log, a, b) for x in recordings for a, b in logs.runs(x.log, rate, 1).tolist()]
    lengths, rng = np.array([stop - first for _, first, stop in runs]), np.random.default_rng(0)
    pieces = []
    for number in rng.choice(len(runs), PIECES, p=lengths / lengths.sum()):
        log, first, stop = runs[number]
        first = int(rng.integers(first, max(first, stop - PIECE) + 1))
        blocks = logs.samples(log, rate, first, min(stop, first + PIECE), 0, 1)
        pieces.append(np.concatenate([*blocks]))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty channels.
        values = np.concatenate(pieces)
        centres = np.nan_to_num(np.nanmedian(values, 0))
        scales = _robust_std(values - centres)
        scales[scales <= 1e-14 * np.abs(centres)] = 0
        divisors = np.where(scales > 0, scales, np.inf)
        pieces = [np.nan_to_num((x - centres) / divisors) for x in pieces]
        changes = _robust_std(np.concatenate([np.diff(x, axis=0, prepend=x[:1]) for x in pieces]))
    ordered = np.sort(lengths)
    length = int(ordered[ordered.cumsum().searchsorted(lengths.sum() / 2)])
    return SeriesStats(int(lengths.sum()), length, _smoothness(pieces), centres, scales, changes)


def _robust_std(values: Numbers) -> Numbers:
    """Return each column's deviation, with outliers clipped unless nothing else varies."""
    tamed = np.nanstd(values.clip(*np.nanquantile(values, [0.002, 0.998], axis=0)), 0)
    whole = np.nanstd(values, 0)
    return np.asarray(np.nan_to_num(np.where(tamed > 1e-9 * whole, tamed, whole)))


def _smoothness(pieces: list[Numbers]) -> float:
    """Return the median, over channels, of the lag at which autocorrelation halves."""
    sums = np.zeros((LAGS, pieces[0].shape[1]))
    for piece in pieces:
        power = np.abs(np.fft.rfft(piece - piece.mean(0), len(piece) + LAGS, 0)) ** 2
        sums += np.fft.irfft(power, len(piece) + LAGS, 0)[:LAGS]
    lags = np.cumprod(sums > sums[0] / 2, 0).sum(0)[sums[0] > 1e-12]
    return float(np.median(lags)) if len(lags) else 1.0
