"""The stretches that stand out in a score of surprise, and what it takes to draw them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.intervals import Array

# Passed by one held-out frame in a thousand, and by one in fifty.
STANDS_OUT, GOES_ON = math.log(1000), math.log(50)


@dataclass(frozen=True)
class Surprising:
    path: str
    recording: str | None
    start: float
    end: float
    """Both in seconds from the recording's start."""
    timestamp: str | None
    """Of its start, if the recording has dates."""
    surprise: float
    """Its highest."""

    def place(self) -> str:
        return self.path + ("" if self.recording is None else f", recording {self.recording}")


@dataclass(frozen=True)
class Picture:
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


def stretches(frames: Array, surprise: Array, reach: int) -> list[tuple[float, int, int]]:
    """(peak, first frame, frame after) of each. High frames up to `reach` apart are joined."""
    high = np.flatnonzero(surprise > GOES_ON)
    if not len(high):
        return []
    firsts = np.flatnonzero(np.diff(frames[high], prepend=-math.inf) > reach)
    peaks, lasts = np.maximum.reduceat(surprise[high], firsts), np.append(firsts[1:], len(high)) - 1
    found = zip(
        peaks.tolist(),
        frames[high[firsts]].tolist(),
        (frames[high[lasts]] + 1).tolist(),
        strict=True,
    )
    return [stretch for stretch in found if stretch[0] > STANDS_OUT]


def envelope(parts: Iterable[tuple[Array, Array]], bins: int, width: int) -> tuple[Array, Array]:
    """The least and most in each bin, from pairs of rising bin numbers and rows of values."""
    low, high = np.full((2, bins, width), np.nan)
    for places, values in parts:
        inside = (places >= 0) & (places < bins)
        if inside.any():
            own, firsts = np.unique(places[inside].astype(np.int64), return_index=True)
            low[own] = np.fmin(low[own], np.fmin.reduceat(values[inside], firsts))
            high[own] = np.fmax(high[own], np.fmax.reduceat(values[inside], firsts))
    return low, high
