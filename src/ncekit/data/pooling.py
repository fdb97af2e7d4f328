"""From a stream of frames to one row for each item, window or frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ncekit.data.frames import Block
from ncekit.data.recordings import Floats, Ints, Recording
from ncekit.settings.units import Unit

Spans = NDArray[np.float64]
"""(spans, 2): start and end, in seconds."""


@dataclass(frozen=True)
class Rows:
    recording: int
    times: dict[str, NDArray[np.float64]]
    values: Floats


def spans_of(unit: Unit, start: float, end: float, frame_seconds: float) -> Spans:
    """The units in a stretch. A stretch shorter than one of them counts as one."""
    if unit.per == "frame":
        first, stop = frame_ranges(np.array([[start, end]]), frame_seconds)[0]
        return np.asarray((np.arange(first, stop)[:, None] + [0.0, 1.0]) * frame_seconds)
    if unit.per == "item":
        return np.array([[start, end]])
    window, hop = unit.seconds(frame_seconds)
    starts = start + hop * np.arange(max(1, int((end - start - window) / hop + 1e-6) + 1))
    return np.stack([starts, np.minimum(starts + window, end)], 1)


def frame_ranges(spans: Spans, frame_seconds: float) -> Ints:
    """(spans, 2): the first frame centred in each span, and the first one after it."""
    return np.ceil(spans / frame_seconds - 0.5 - 1e-6).astype(np.int64)


def moments(blocks: Iterable[Block], ranges: Ints) -> Iterator[tuple[Ints, Floats]]:
    """The mean and deviation over ranges of one recording's frames, as (which ranges, rows).

    Ranges may overlap. An empty one takes the frame at its start, and none runs past the end.
    Only running sums are kept, so a range can be hours long.
    """
    starts, stops = ranges[:, 0].copy(), np.maximum(ranges[:, 1], ranges[:, 0] + 1)
    waiting, totals = np.zeros(0, np.int64), np.zeros((0, 1))
    for block in blocks:
        end = block.first + len(block.values)
        if block.last:
            starts, stops = np.minimum(starts, end - 1), np.minimum(stops, end)
        opening = np.flatnonzero((starts >= block.first) & (starts < end))
        waiting = np.concatenate([waiting, opening])
        earlier, totals = totals, np.empty((len(waiting), 2 * block.values.shape[1]))
        for row, which in enumerate(waiting):
            inside = slice(max(0, starts[which] - block.first), stops[which] - block.first)
            totals[row] = _sums(block.values[inside]) + (earlier[row] if row < len(earlier) else 0)
        closed = stops[waiting] <= end
        done = waiting[closed]
        mean, square = np.split(totals[closed] / (stops[done] - starts[done])[:, None], 2, 1)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        waiting, totals = waiting[~closed], totals[~closed]
        yield done, np.concatenate([mean, deviation], 1, dtype=np.float32)


def _sums(frames: Floats) -> NDArray[np.float64]:
    """The sums of the values, and then of their squares."""
    squares = np.einsum("tc,tc->c", frames, frames, dtype=np.float64)
    return np.concatenate([frames.sum(0, dtype=np.float64), squares])


def picks(blocks: Iterable[Block], ranges: Ints) -> Iterator[tuple[Ints, Floats]]:
    """The first frame of each range, as (which ranges, rows)."""
    for block in blocks:
        places = ranges[:, 0] - block.first
        if block.last:
            places = np.minimum(places, len(block.values) - 1)
        which = np.flatnonzero((places >= 0) & (places < len(block.values)))
        yield which, block.values[places[which]]


def rows_of(
    blocks: Iterable[Block], recordings: Sequence[Recording], unit: Unit, frame_seconds: float
) -> Iterator[Rows]:
    """The mean and deviation of each item or window, or each frame as it is."""
    for number, own in groupby(blocks, lambda block: block.recording):
        if unit.per == "frame":
            for block in own:
                centres = (block.first + np.arange(len(block.values)) + 0.5) * frame_seconds
                yield Rows(number, {"time": centres.round(6)}, block.values)
            continue
        spans = spans_of(unit, 0.0, recordings[number].seconds, frame_seconds)
        for which, values in moments(own, frame_ranges(spans, frame_seconds)):
            start, end = spans[which].round(6).T
            if len(which):
                yield Rows(
                    number, {"start": start, "end": end} if unit.per == "window" else {}, values
                )
