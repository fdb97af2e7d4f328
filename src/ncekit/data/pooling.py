"""Pooling a stream of frames into one row for each item, window or frame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncekit.data.frames import Block, FrameReader
from ncekit.data.recordings import Floats, Ints, Recording
from ncekit.data.units import Unit

Spans = NDArray[np.float64]
"""(spans, 2): start and end, in seconds."""


@dataclass(frozen=True)
class PooledRows:
    """Some rows of one recording, with their columns of times."""

    recording: int
    times: dict[str, NDArray[Any]]
    values: Floats

    def named(self, **columns: NDArray[Any]) -> tuple[int, dict[str, NDArray[Any]]]:
        """Return the recording's number, and an output's columns: the times, and then these."""
        return self.recording, self.times | columns


def spans_within(unit: Unit, start: float, end: float, runs: Spans, frame_seconds: float) -> Spans:
    """Return the span of each unit from `start` to `end`. Only an item may span a gap.

    `runs` are the recording's stretches between gaps.
    """
    inside = runs[runs[:, 1].searchsorted(start, "right") : runs[:, 0].searchsorted(end, "right")]
    if start >= runs[-1, 1]:
        inside = np.array([[start, end]])
    parts = inside.clip(start, end)
    parts = parts[(parts[:, 0] < parts[:, 1]) | (start == end)]
    if unit.per == "item" and len(parts):
        parts = parts.flatten()[None, [0, -1]]
    spans = [_unit_spans(unit, a, b, frame_seconds) for a, b in parts]
    return np.concatenate([np.zeros((0, 2)), *spans])


def _unit_spans(unit: Unit, start: float, end: float, frame_seconds: float) -> Spans:
    """Cut a stretch into units. A stretch that is shorter than one counts as one."""
    if unit.per == "frame":
        first, stop = frame_ranges(np.array([[start, end]]), frame_seconds)[0]
        return np.asarray((np.arange(first, stop)[:, None] + [0.0, 1.0]) * frame_seconds)
    if unit.per == "item":
        return np.array([[start, end]])
    window, hop = unit.window, unit.hop
    assert window and hop
    starts = start + hop * np.arange(max(1, int((end - start - window) / hop + 1e-6) + 1))
    return np.stack([starts, np.minimum(starts + window, end)], 1)


def frame_ranges(spans: Spans, frame_seconds: float) -> Ints:
    """Return (spans, 2): the first frame centred in each span, and the first one after it."""
    return np.ceil(spans / frame_seconds - 0.5 - 1e-6).astype(np.int64)


def pool_moments(blocks: Iterable[Block], ranges: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Pool the mean and deviation over ranges of one recording's frames.

    Yields the indices of some ranges, and a row for each.

    Ranges may overlap. An empty one takes the frame at its start, and none runs past the end.
    Only running sums are kept, so a range can be hours long.
    """
    starts, stops = ranges[:, 0], np.maximum(ranges[:, 1], ranges[:, 0] + 1)
    waiting, totals, opened = np.zeros(0, np.int64), np.zeros((0, 1)), -1
    for block in chain(blocks, [None]):
        if block is not None:
            first, values, end = block.first, block.values, block.first + len(block.values)
        elif opened >= 0:  # What starts past the end takes the last frame.
            first, values, end = opened, values[-1:], max(opened, stops.max(initial=0))
        else:
            return
        waiting = np.append(waiting, np.flatnonzero((starts >= opened) & (starts < end)))
        earlier, totals = totals, np.zeros((len(waiting), 2 * values.shape[1] + 1))
        totals[: len(earlier)] = earlier
        for row, which in enumerate(waiting):
            inside = values[max(0, starts[which] - first) : max(0, stops[which] - first)]
            if row >= len(earlier):
                totals[row] = _sums(inside if len(inside) else values[:1])
            elif block is not None:
                totals[row] += _sums(inside)
        closed, opened = stops[waiting] <= end, end
        mean, square = np.split(totals[closed, 1:] / totals[closed, :1], 2, 1)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        yield waiting[closed], np.concatenate([mean, deviation], 1, dtype=np.float32)
        waiting, totals = waiting[~closed], totals[~closed]


def _sums(frames: Floats) -> NDArray[np.float64]:
    """Return the count, the sums of the values, and the sums of their squares."""
    squares = np.einsum("tc,tc->c", frames, frames, dtype=np.float64)
    return np.concatenate([[len(frames)], frames.sum(0, dtype=np.float64), squares])


def pool_first(blocks: Iterable[Block], ranges: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Take the first frame of each range. Yields indices of ranges, and a row for each."""
    starts, opened = ranges[:, 0], -1
    for block in blocks:
        end = block.first + len(block.values)
        which, opened = np.flatnonzero((starts >= opened) & (starts < end)), end
        yield which, block.values[np.maximum(starts[which] - block.first, 0)]
    if opened >= 0:
        which = np.flatnonzero(starts >= opened)
        yield which, block.values[np.full(len(which), -1)]


def pool_lowest(blocks: Iterable[Block], ranges: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Take each range's frame with the lowest first value. Yields indices and their rows."""
    blocks = list(blocks)
    frames = np.concatenate([x.first + np.arange(len(x.values)) for x in blocks])
    values = np.concatenate([x.values for x in blocks])
    firsts, stops = frames.searchsorted(ranges).T
    firsts = np.minimum(firsts, len(frames) - 1)
    rows = [a + values[a : max(a + 1, b), 0].argmin() for a, b in zip(firsts, stops, strict=True)]
    yield np.arange(len(ranges)), values[rows]


def recording_runs(reader: FrameReader, recording: Recording) -> Spans:
    """Return a recording's stretches between gaps. The last ends where the recording does."""
    runs = np.array(reader.runs(recording))
    runs[-1, 1] = max(recording.seconds, runs[-1, 0] + 1e-9)
    return runs


def pool_rows(
    blocks: Iterable[Block],
    recordings: Sequence[Recording],
    unit: Unit,
    reader: FrameReader,
    pool: Callable[[Iterable[Block], Ints], Iterator[tuple[Ints, Floats]]] = pool_moments,
) -> Iterator[PooledRows]:
    """Pool the frames of each item or window into a row, or yield each frame as it is."""
    frame = reader.frame_seconds
    for number, group in groupby(blocks, lambda block: block.recording):
        if unit.per == "frame":
            for block in group:
                centres = (block.first + np.arange(len(block.values)) + 0.5) * frame
                yield PooledRows(number, {"time": centres.round(9)}, block.values)
            continue
        runs = recording_runs(reader, recordings[number])
        spans = spans_within(unit, 0.0, runs[-1, 1], runs, frame)
        for which, values in pool(group, frame_ranges(spans, frame)):
            start, end = spans[which].round(9).T
            times = {"start": start, "end": end} if unit.per == "window" else {}
            if len(which):
                yield PooledRows(number, times, values)
