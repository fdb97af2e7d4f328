"""A log's unbroken runs, and their samples at a steady rate."""

from collections.abc import Iterator

import numpy as np

from ncekit.data.recordings import Ints, Log, Numbers
from ncekit.data.series.logs import MIN_GAP

BLOCK_NUMBERS = 1 << 19


def runs(log: Log, rate: float, hop: int) -> Ints:
    """Find a log's runs between gaps, as (runs, 2): the first frame, and the one after the last.

    A gap hides a frame or more.
    """
    longest = max((hop + 1.01) / rate, (MIN_GAP + 0.01) * np.fmax(log.step, 1 / rate))
    ends = np.flatnonzero(np.diff(log.times) > longest)
    first = np.round(log.times[np.append(0, ends + 1)] * rate) // hop
    last = np.round(log.times[np.append(ends, -1)] * rate)
    log.release()
    stop = np.maximum(first + 1, (last + 1 + hop // 2) // hop)
    return np.stack([first, np.minimum(stop, np.append(first[1:], np.inf))], 1).astype(np.int64)


def samples(log: Log, rate: float, first: int, stop: int, lead: int, hop: int) -> Iterator[Numbers]:
    """Yield samples `first` to `stop` in blocks of whole hops, each after `lead` earlier ones.

    No row before that stretch, or across a gap after it, is used. The nearest one stands in.
    """
    merged = rows_per_sample(rate, log.step)
    low, high = log.times.searchsorted((np.array([first, stop]) - 0.5 / merged) / rate)
    low = min(low, len(log.times) - 1)
    if 0 < high < len(log.times):
        high += log.times[high] - log.times[high - 1] <= MIN_GAP * log.step
    times, values = log.times[low : max(high, low + 1)], log.values[low : max(high, low + 1)]
    size = hop * max(1, BLOCK_NUMBERS // (hop * merged * values.shape[1]))
    for start in range(first, stop, size):
        yield interpolate(times, values, rate, merged, start - lead, min(start + size, stop))
        log.release()


def rows_per_sample(rate: float, step: float) -> int:
    """Return how many rows of a faster log are averaged into one sample."""
    return round(float(np.fmax(1, 1 / (rate * step))))


def interpolate(
    times: Numbers, values: Numbers, rate: float, merged: int, first: int, stop: int
) -> Numbers:
    """Compute samples `first` to `stop`, each the mean of `merged` interpolated points."""
    wanted = np.arange(first * merged, stop * merged) / (rate * merged)
    a, b = times.searchsorted(wanted[[0, -1]]) + np.array([-1, 1])
    near, rows = times[max(a, 0) : b], values[max(a, 0) : b]
    places = np.interp(wanted, near, np.arange(len(near))).round(4)
    before = places.astype(np.int64)
    block: Numbers = rows[before]
    if (shares := places - before).any():
        block = block + shares[:, None] * (rows[np.minimum(before + 1, len(rows) - 1)] - block)
    return block if merged == 1 else block.reshape(-1, merged, block.shape[1]).mean(1)
