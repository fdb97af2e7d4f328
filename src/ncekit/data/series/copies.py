"""Copies of a series: cut, rounded, thinned, in other units, or on another clock.

The keys are a channel's patterns of rises and falls. Rounding and thinning can destroy those, so
each series is also paired with the nearest in shape. The check regresses one series on the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncekit.data import fingerprints
from ncekit.data.copies import Candidates, Copies, Keys, Link, candidates, join, scramble
from ncekit.data.recordings import Ints, Log, Numbers, Recording

KEY_ROWS, KEY_CHANNELS, KEYS, COSINES = 20, 8, 1 << 12, 8
MIN_VOTES, MIN_OVERLAP, CHECKED_ROWS, PATIENCE = 2, 0.2, 1 << 14, 8
EXACT, MAX_RESIDUE = 1e-3, 0.3
"""Against the size of a channel's second differences, which no other recording can predict."""
MAX_STEP = 0.2
"""The coarsest rounding that is allowed for, against a channel's deviation."""


@dataclass(frozen=True)
class SeriesSketch:
    log: Log
    digest: str | None
    keys: Keys
    rows: Ints
    shape: Numbers
    """The lowest cosine coefficients, in no units."""


def sketch(recording: Recording) -> SeriesSketch:
    """Keep the patterns that occur once in a channel, or of a long one the lowest hashes."""
    from scipy import fft

    log, keys, rows, shape = recording.log, [], [], np.zeros(COSINES)
    for number, channel in enumerate(log.values.T[:KEY_CHANNELS]):
        rises = np.diff(channel) > 0
        codes = np.full(max(0, len(rises) - KEY_ROWS + 1), number)
        for step in range(KEY_ROWS):
            codes = 2 * codes + rises[step : step + len(codes)]
        found, places, counts = np.unique(scramble(codes), return_index=True, return_counts=True)
        kept = np.flatnonzero(counts == 1)[:KEYS]
        keys.append(found[kept])
        rows.append(places[kept])
        if np.ptp(channel) > 0:
            lowest = fft.dct(channel / channel.std(), norm="forward")[1 : 1 + COSINES]
            shape[: len(lowest)] += lowest
    digest = fingerprints.of_data(log.values.astype(np.float32))
    log.release()
    return SeriesSketch(log, digest, np.concatenate(keys), np.concatenate(rows), shape)


def find(sketches: Sequence[SeriesSketch]) -> Copies:
    """Group the series that share their values for a fifth or more of the shorter one."""
    from scipy.spatial import KDTree

    def check(first: int, second: int, *rows: int) -> Link | None:
        a, b, back = sketches[first].log, sketches[second].log, min(rows)
        x, y = a.values[rows[0] - back :], b.values[rows[1] - back :]
        if (length := min(len(x), len(y))) < MIN_OVERLAP * min(len(a.values), len(b.values)):
            return None
        near = slice(max(0, back - CHECKED_ROWS), min(length, back + CHECKED_ROWS))
        residue = _residue(x[near], y[near])
        if not any(rows) and a.step != b.step:
            residue = min(residue, _residue(*_on_one_clock(a, b)))
        shift = float(a.times[rows[0]] - b.times[rows[1]])
        return Link(first, second, residue <= EXACT, shift) if residue <= MAX_RESIDUE else None

    pairs = candidates([x.keys for x in sketches], [x.rows for x in sketches], MIN_VOTES)
    shapes, numbers = np.unique([x.shape for x in sketches], axis=0, return_index=True)
    nearest = KDTree(shapes).query(shapes, [min(2, len(shapes))], eps=1)[1][:, 0]
    alike = numbers, numbers[nearest], 0 * numbers, 0 * numbers, 0 * numbers + KEYS
    pairs = Candidates(*map(np.concatenate, zip(pairs, alike, strict=True)))
    return join([x.digest for x in sketches], pairs, check, PATIENCE)


def _on_one_clock(*logs: Log) -> tuple[Numbers, Numbers]:
    """Return the first rows of the slower log, and the faster one's at the same times."""
    fast, slow = sorted(logs, key=lambda log: log.step)
    rows = fast.times.searchsorted(slow.times[:CHECKED_ROWS] - fast.step / 2)
    rows = rows[rows < len(fast.times)]
    return slow.values[: len(rows)], fast.values[rows]


def _residue(first: Numbers, second: Numbers) -> float:
    """Fit each channel by a gain and an offset, and return the median of what is left."""
    live = (np.ptp(first, 0) > 0) & (np.ptp(second, 0) > 0)
    if len(first) < COSINES or not live.any():
        return np.inf
    both = np.stack([first[:, live], second[:, live]], dtype=float)
    both = (both - both.mean(1, keepdims=True)) / both.std(1, keepdims=True)
    gaps = np.diff(np.sort(both, 1), axis=1)
    step = np.where(gaps > 1e-9, gaps, np.inf).min(1).max(0)
    bends = np.abs(np.diff(both, 2, axis=1))
    # The median, since independent logs may share a few large steps.
    roughness = np.maximum(1.5 * np.median(bends, 1).min(0), 1e-4)
    # Rounding leaves a third of its step. A straight line is like any other, and makes no copy.
    allowed = np.maximum(roughness, 1.3 * step * (step <= MAX_STEP)) * (bends.max(1) > 1e-6).all(0)
    left = (both[0] - both[1]).std(0)
    return float(np.quantile((left + 1e-12) / (allowed + 1e-15), 0.5, method="higher"))
