"""From rows as they come to ticks, which are rows at the model's rate. Only the past is used."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ncekit.data.recordings import Ints, Mask, Numbers
from ncekit.data.series.logs import MIN_GAP
from ncekit.data.series.modality import Series

SOONEST = 0.7
"""Of a period. A row that follows a tick sooner than this makes none."""


class Ticks(NamedTuple):
    values: Numbers
    """(ticks, channels), with NaN where missing."""
    fresh: bool
    """Whether they begin a run, at the start or after a gap."""
    rows: Ints
    """For each of the rows that they came from, its tick. It is −1 for an earlier one."""


class Ticker:
    """A few lost rows are interpolated, and of a faster log only some rows are taken.

    A row with a value beyond `bounds`, which are (2, channels), is always taken.
    """

    def __init__(self, series: Series, bounds: Any = (-np.inf, np.inf)) -> None:
        self._bounds = bounds
        self._rate, self._gap = series.rate, (MIN_GAP + 0.5) * series.upsampling
        self._time, self._values = -np.inf, np.zeros((1, len(series.centres)))

    def push(self, times: Numbers, values: Numbers) -> Iterator[Ticks]:
        taken = self._taken(times, ((values < self._bounds[0]) | (values > self._bounds[1])).any(1))
        steps = np.diff(times[taken], prepend=self._time) * self._rate
        is_fresh = (steps > self._gap) | (steps < 0)
        counts = np.where(is_fresh, 1, np.maximum(1, np.round(steps.clip(0, self._gap)))).astype(
            int
        )
        known = np.concatenate([self._values, values[taken]])
        owners, ends = np.repeat(np.arange(len(counts)), counts), counts.cumsum()
        ticks, back = (
            known[owners + 1],
            (ends[owners] - 1 - np.arange(len(owners))) / counts[owners],
        )
        if len(added := np.flatnonzero(back)):
            change = np.nan_to_num(known[owners[added]] - ticks[added])
            ticks[added] += back[added, None] * change
        self._time, self._values = np.append(self._time, times[taken])[-1], known[-1:]
        rows = np.append(0, ends)[taken.cumsum()] - 1
        edges = [0, *np.flatnonzero(taken)[is_fresh].tolist(), len(times)]
        for number, (first, stop) in enumerate(pairwise(edges)):
            if first < stop:
                start = rows[first] if number else 0
                yield Ticks(ticks[start : rows[stop - 1] + 1], number > 0, rows[first:stop] - start)

    def _taken(self, times: Numbers, is_wild: Mask) -> Mask:
        soonest, last = SOONEST / self._rate, self._time
        taken = np.abs(np.diff(times, prepend=last)) >= soonest
        for row, time in enumerate([] if taken.all() else times.tolist()):
            if is_due := abs(time - last) >= soonest or is_wild[row]:
                last = time
            taken[row] = is_due
        return taken
