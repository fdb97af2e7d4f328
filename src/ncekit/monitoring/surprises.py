"""The stretches that stand out in a score of surprise, and what it takes to draw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.intervals import Array

# Passed by one held-out frame in a thousand, and by one in fifty.
STANDS_OUT, HIGH = math.log(1000), math.log(50)


@dataclass(frozen=True)
class Surprising:
    """A stretch of a recording whose surprise stands out."""

    path: str
    recording: str | None
    start: float
    end: float
    """Both in seconds from the recording's start."""
    timestamp: str | None
    """The date and time of its start, if the recording has dates."""
    surprise: float
    """The highest surprise in it."""

    def place(self) -> str:
        """Name the file and, if it holds several, the recording."""
        return self.path + ("" if self.recording is None else f", recording {self.recording}")


def remark(listed: list[Surprising]) -> str:
    """Say how far to trust a list of stretches, which has the most surprising first."""
    if not listed:
        return "Nothing stands out from what training saw."
    if listed[0].surprise > STANDS_OUT:
        return (
            f"About one held-out frame in a thousand is above {STANDS_OUT:.1f}, so a long "
            "recording has some such stretches even if nothing is wrong."
        )
    return (
        f"None is above {STANDS_OUT:.1f}, so the held-out data had stretches as odd. If it had "
        "faults too, fit on normal data alone to make them stand out."
    )


@dataclass(frozen=True)
class SurprisePlot:
    """What the report draws: a signal's envelope and its surprise, in bins of time."""

    title: str
    times: Array
    """(bins,), in seconds or as dates."""
    channels: list[str]
    low: Array
    high: Array
    """Both (bins, channels), NaN in a gap."""
    surprise: Array
    marked: list[tuple[int, Array]]
    """Each stretch's rank, and its two ends in the unit of `times`."""
    threshold: float = STANDS_OUT
    ranges: Array | None = None
    """(2, channels): each one's normal range."""


def stretches(frames: Array, surprise: Array, reach: int) -> list[tuple[float, int, int]]:
    """Find the stretches of high surprise, each as (peak, first frame, frame after the last).

    High frames up to `reach` apart are joined.
    """
    high = np.flatnonzero(surprise > HIGH)
    if not len(high):
        return []
    firsts = np.flatnonzero(np.diff(frames[high], prepend=-math.inf) > reach)
    peaks, lasts = np.maximum.reduceat(surprise[high], firsts), np.append(firsts[1:], len(high)) - 1
    starts, stops = frames[high[firsts]], frames[high[lasts]] + 1
    return list(zip(peaks.tolist(), starts.tolist(), stops.tolist(), strict=True))


def envelope(parts: Iterable[tuple[Array, Array]], bins: int, width: int) -> tuple[Array, Array]:
    """Return each bin's minimum and maximum, from pairs of rising bin numbers and their rows."""
    low, high = np.full((2, bins, width), np.nan)
    for places, values in parts:
        inside = (places >= 0) & (places < bins)
        if inside.any():
            filled, firsts = np.unique(places[inside].astype(np.int64), return_index=True)
            low[filled] = np.fmin(low[filled], np.fmin.reduceat(values[inside], firsts))
            high[filled] = np.fmax(high[filled], np.fmax.reduceat(values[inside], firsts))
    return low, high
