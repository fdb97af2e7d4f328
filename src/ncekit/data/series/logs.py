"""One recording's rows: putting them in order, mending them, and sampling them at a steady rate."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ncekit.data.recordings import Ints, Log, Numbers

Repairs = Counter[str]
"""How many times each repair was made, by its description."""
# A step in time is a gap if it is over this many usual steps.
MIN_GAP = 4
# Among many rows, one is a stray if it is this many times farther off than the others spread.
MANY_ROWS, FAR = 30, 100
BLOCK_NUMBERS = 1 << 19


@dataclass(frozen=True)
class CleanedLog:
    """A log, with its start time and the rows that it was made from."""

    log: Log
    origin: float
    """The first row's time."""
    rows: Ints
    """For each of the log's rows, one of the given rows."""


def clean_log(times: Numbers, values: Numbers, repairs: Repairs) -> CleanedLog | None:
    """Sort the rows, merge repeated times and fill missing values, and count each repair.

    Returns None if no row has both a time and a value.
    """
    kept = ~np.isnan(values).all(1) if np.isnan(values).any() else np.ones(len(times), bool)
    repairs["left out {} rows with no values"] += int((~kept).sum())
    repairs["left out {} rows with no time"] += int((kept & np.isnan(times)).sum())
    rows: Any = np.arange(len(times), dtype=np.int32)[kept & ~np.isnan(times)]
    if not len(rows):
        return None
    if len(rows) < len(times):
        times, values = times[rows], values[rows]
    if (backwards := int((times[1:] < times[:-1]).sum())) > 0:
        repairs["sorted the rows, where time ran backwards in {} places"] += backwards
        order = times.argsort(kind="stable")
        times, values, rows = times[order], values[order], rows[order]
    if len(near := _without_strays(times)) < len(times):
        repairs["left out {} rows whose time is far from all others"] += len(times) - len(near)
        times, values, rows = times[near], values[near], rows[near]
    if (times[1:] == times[:-1]).any():
        times, values, rows = _without_repeats(times, values, rows, repairs, not backwards)
    if (holes := np.isnan(values)).any():
        filled = int(holes[:, ~holes.all(0)].sum())
        repairs["filled {} missing values with the one before"] += filled
        latest = np.maximum.accumulate(np.where(holes, 0, np.arange(len(values))[:, None]))
        values = np.take_along_axis(values, np.maximum(latest, holes.argmin(0)), 0)
    step = usual_step(steps := np.diff(times))
    uneven = ((steps < 0.95 * step) | (steps > 1.05 * step)) & (steps <= MIN_GAP * step)
    repairs["interpolated at {} uneven steps in time"] += int(uneven.sum())
    repairs["found {} gaps in time"] += int((steps > MIN_GAP * step).sum())
    del steps
    return CleanedLog(
        Log(times - times[0], values, step, holes if holes.any() else None), float(times[0]), rows
    )


def usual_step(steps: Numbers) -> float:
    """Return the usual time between rows, or NaN for one row.

    It is a mean of the regular steps, which sees through jitter and rounding.
    """
    if not len(steps):
        return math.nan
    middle = np.median(some := steps[:: 1 + len(steps) // 10_000 | 1])
    exact = (steps > 0.999 * middle) & (steps < 1.001 * middle)
    whole = np.abs(some / middle - np.round(some / middle)) < 1e-3
    regular = exact if whole.mean() > 0.9 and exact.any() else steps < 2.5 * middle
    return float((steps if regular.all() else steps[regular]).mean())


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


def _without_strays(times: Numbers) -> range:
    """Return the range of sorted times, less a first or last one that is far from the rest.

    A clock's reset or a slip of the hand makes those.
    """
    if len(times) < MANY_ROWS or not (far := FAR * (times[-2] - times[1])):
        return range(len(times))
    return range(int(times[1] - times[0] > far), len(times) - int(times[-1] - times[-2] > far))


def _without_repeats(
    times: Numbers, values: Numbers, rows: Ints, repairs: Repairs, in_order: bool
) -> tuple[Numbers, Numbers, Ints]:
    """Average rows that share a time or, if the clock is only coarse, spread them evenly."""
    fresh = np.diff(times, prepend=-math.inf) > 0
    starts, moment = np.flatnonzero(fresh), fresh.cumsum() - 1
    counts, known = np.diff(starts, append=len(times)), ~np.isnan(values)
    rivals = np.abs(values - values[starts][moment]) > 0
    if in_order and len(starts) > 2 and rivals.any(1).mean() > 0.4:
        repairs["spread {} rows evenly between the ticks of a coarse clock"] += len(times)
        share = (np.arange(len(times)) - starts[moment]) / counts[moment]
        ticks = np.diff(times[starts])
        tick = float(np.median(ticks))
        # The first and last ticks are usually only partly filled.
        usual = max(np.median(counts), counts[0], counts[-1])
        share[: counts[0]] = 1 - np.arange(counts[0], 0, -1) / usual
        share[starts[-1] :] = np.arange(counts[-1]) / usual
        return times + share * np.minimum(np.append(ticks, tick), tick)[moment], values, rows
    repairs["merged {} rows into an earlier one with the same time"] += len(times) - len(starts)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.nan_to_num(values), starts) / np.add.reduceat(known * 1, starts)
    return times[starts], means, rows[starts]
