"""Finding events in each frame's probabilities."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from ncekit.data.frames import Block, fill_unit
from ncekit.data.labels.table import BACKGROUND
from ncekit.data.recordings import Recording, Skips
from ncekit.data.sequence_modality import SequenceModality, in_time
from ncekit.data.units import Threshold, Unit
from ncekit.encoders.base import Encoder
from ncekit.encoders.passes import Parts
from ncekit.encoders.store import blocks_of
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.labelling.head import Head, read_out
from ncekit.settings import check

MIN_PROBABILITY, EVEN_ODDS, PIECE = 1e-6, 0.5, 1 << 16
MAX_AHEAD = 1 << 20
"""The frames that all peaks together look ahead at once."""
EVENT = np.dtype(
    [("recording", int), ("kind", int), ("start", float), ("end", float), ("probability", "f4")]
)


@dataclass(frozen=True)
class EventFinder:
    """Finds events in recordings, with a detector or with any classifier of sound or series."""

    encoder: Encoder
    head: Head
    threshold: float | None
    """One for all classes, in place of the head's."""

    @classmethod
    def of(
        cls, encoder: Encoder, head: Head, window: float | None, threshold: float | None
    ) -> Self:
        """The window and the thresholds default to the head's."""
        check("threshold", threshold, Threshold)
        modality = in_time(encoder.modality, "Finding events")
        if not head.has_probabilities:
            raise InputError("Events need classes with probabilities. Use --per window.")
        if window and (head.is_detector or head.unit.per == "frame"):
            raise InputError("This classifier has a window of its own for events. Drop --window.")
        if window or head.unit.per == "item":
            head = replace(head, unit=fill_unit(Unit("window", window), modality))
        return cls(encoder, head, threshold)

    @property
    def modality(self) -> SequenceModality:
        return in_time(self.encoder.modality, "Finding events")

    def columns(self, recordings: Sequence[Recording], skips: Skips) -> Parts:
        """Find each recording's events, in order of time."""
        head, classes, frame = self.head, np.array(self.head.classes), self.modality.frame_seconds
        wanted = np.flatnonzero(np.char.lower(classes.astype(str)) != BACKGROUND)
        own = [head.class_thresholds.get(str(x), EVEN_ODDS) for x in classes[wanted]]
        least = own if self.threshold is None else self.threshold
        blocks = read_out(blocks_of(self.encoder, recordings, skips), head.readout(self.encoder))
        for number, pooled in groupby(blocks, lambda block: block.recording):
            tracks = head.tracks(pooled, wanted)
            events = find_events(tracks, frame, head.shortest(frame), least)
            end = np.minimum(events["end"], recordings[number].seconds)
            times = {"start": events["start"].round(9), "end": end.round(9)}
            labels = {
                "label": classes[wanted[events["kind"]]],
                "probability": events["probability"],
            }
            yield number, times | labels


def find_events(
    blocks: Iterable[Block], frame_seconds: float, frames: int, least: float | Sequence[float]
) -> Array:
    """Find the events in each column of the blocks, and return them in order of time.

    An event is a peak, with all around it that is at least half as high and no higher. It lasts
    `frames` or more where it can. Of two that touch, the higher stays. So the threshold `least`,
    for all columns or for each, only chooses among them, and never moves one.
    """
    found, floors = [np.zeros(0, EVENT)], np.maximum(least, MIN_PROBABILITY)
    tracks: list[_Track] = []
    for block in blocks:
        if block.fresh:
            floors = np.broadcast_to(floors, block.values.shape[1])
            tracks = [_Track(block.first, frames, float(x)) for x in floors]
        for kind, track in enumerate(tracks):
            if len(spans := track.push(block.values[:, kind], block.last)):
                found.append(events := np.zeros(len(spans), EVENT))
                events["recording"], events["kind"] = block.recording, kind
                events["start"], events["end"] = spans[:, :2].T * frame_seconds
                events["probability"] = spans[:, 2]
    return np.sort(np.concatenate(found), order=["recording", "start"])


class _Track:
    """One class's probabilities, searched in pieces that end in lulls, which no event crosses."""

    def __init__(self, first: int, frames: int, least: float) -> None:
        self.first, self.frames, self.least = first, frames, least
        self.parts: list[Array] = []
        self.held, self.enough = 0, PIECE

    def push(self, values: Array, last: bool) -> Array:
        """Return the events that can no longer change, as `_peaks` does."""
        self.parts.append(values.copy())
        self.held += len(values)
        if not last and self.held < self.enough:
            return np.zeros((0, 3))
        track = np.concatenate(self.parts)
        cut = len(track) if last else self._last_lull(track)
        spans = _peaks(track[:cut], self.frames, self.least)
        spans[:, :2] += self.first
        self.parts, self.first, self.held = [track[cut:]], self.first + cut, len(track) - cut
        self.enough = max(PIECE, 2 * self.held)
        return spans

    def _last_lull(self, track: Array) -> int:
        """Find the last frame that is well clear of any that an event could hold, or else 0."""
        loud = np.concatenate([[-1], np.flatnonzero(track >= self.least / 2), [len(track)]])
        lulls = np.flatnonzero(np.diff(loud) > 2 * (self.frames + 2))
        return int(loud[lulls[-1] + 1]) - self.frames - 2 if len(lulls) else 0


def _peaks(track: Array, frames: int, least: float) -> Array:
    """Return (events, 3): each one's first frame, the frame after its last, and its height."""
    padded = np.pad(track.astype(float), 1)
    peaks = 1 + np.flatnonzero((track >= least) & (track > padded[:-2]) & (track >= padded[2:]))
    before, after = (_walk(padded, peaks, step) for step in (-1, 1))
    tall = np.maximum(padded[before], padded[after]) < padded[peaks]
    firsts, stops, heights = before[tall], after[tall] - 1, padded[peaks[tall]]
    short = np.maximum(0, frames - (stops - firsts))
    firsts, stops = np.maximum(firsts - short // 2, 0), stops + (short + 1) // 2

    taken, spans = np.zeros(len(track), bool), []
    for n in (-heights).argsort(kind="stable"):
        if not taken[max(firsts[n] - 1, 0) : stops[n] + 1].any():
            taken[firsts[n] : stops[n]] = True
            spans.append((firsts[n], min(stops[n], len(track)), heights[n]))
    return np.array(spans, float).reshape(-1, 3)


def _walk(track: Array, peaks: Array, step: int) -> Array:
    """Go from each peak to the first frame that is higher, or less than half as high.

    SciPy's prominences and widths tell the same, but take longer to import than most runs take.
    """
    ends, walking, stride = peaks.copy(), np.arange(len(peaks)), 4
    while len(walking):
        ahead = track.take(ends[walking, None] + step * np.arange(1, stride + 1), mode="clip")
        heights = track[peaks[walking], None]
        is_end = (ahead > heights) | (ahead < heights / 2)
        ends[walking] += step * np.where(arrived := is_end.any(1), 1 + is_end.argmax(1), stride)
        walking = walking[~arrived]
        stride = min(2 * stride, 1 + MAX_AHEAD // (1 + len(walking)))
    return ends
