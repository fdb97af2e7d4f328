"""Finding events in each frame's probabilities."""

from collections.abc import Iterable

import numpy as np

from ncekit.data.frames import Block
from ncekit.evaluation.intervals import Array

MIN_PROBABILITY = 1e-6
EVENT = np.dtype(
    [("recording", int), ("kind", int), ("start", float), ("end", float), ("probability", "f4")]
)


def find_events(blocks: Iterable[Block], frame_seconds: float, frames: int, least: float) -> Array:
    """Find the events in each column of the blocks, and return them in order of time.

    An event is a peak, with all around it that is at least half as high and no higher. It lasts
    `frames` or more where it can. Of two that touch, the higher stays. So the threshold `least`
    only chooses among them, and never moves one.
    """
    found = [np.zeros(0, EVENT)]
    run: list[Block] = []
    for block in blocks:
        run = [block] if block.fresh else [*run, block]
        if not block.last:
            continue
        for kind, track in enumerate(np.concatenate([x.values for x in run]).T):
            spans = _peaks(track, frames, max(least, MIN_PROBABILITY))
            found.append(events := np.zeros(len(spans), EVENT))
            events["recording"], events["kind"] = block.recording, kind
            events["start"], events["end"] = (run[0].first + spans[:, :2].T) * frame_seconds
            events["probability"] = spans[:, 2]
    return np.sort(np.concatenate(found), order=["recording", "start"])


def _peaks(track: Array, frames: int, least: float) -> Array:
    """Return (events, 3): each one's first frame, the frame after its last, and its height."""
    from scipy.signal import find_peaks, peak_widths

    padded = np.pad(track.astype(float), 1)
    peaks, about = find_peaks(padded, height=least, prominence=0)
    tall = about["prominences"] > padded[peaks] / 2
    heights = padded[peaks[tall]]
    bases = (about["left_bases"][tall], about["right_bases"][tall])
    left, right = peak_widths(padded, peaks[tall], 0.5, (heights, *bases))[2:]
    firsts, stops = np.ceil(left).astype(int) - 1, np.floor(right).astype(int)
    short = np.maximum(0, frames - (stops - firsts))
    firsts, stops = np.maximum(firsts - short // 2, 0), stops + (short + 1) // 2

    taken, spans = np.zeros(len(track), bool), []
    for n in (-heights).argsort(kind="stable"):
        if not taken[max(firsts[n] - 1, 0) : stops[n] + 1].any():
            taken[firsts[n] : stops[n]] = True
            spans.append((firsts[n], min(stops[n], len(track)), heights[n]))
    return np.array(spans, float).reshape(-1, 3)
