"""Recordings as a stream of blocks of frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.shards import consecutive
from ncekit.errors import InputError
from ncekit.progress import progress


class FrameReader(Protocol):
    """What a domain gives the layers above: any stretch of a recording, as frames."""

    @property
    def frame_seconds(self) -> float: ...

    @property
    def channels(self) -> int: ...

    def runs(self, recording: Recording) -> list[tuple[float, float]]:
        """The start and end of each stretch between gaps."""

    def frames(self, recording: Recording, start: float, stop: float) -> Iterator[Floats]:
        """Blocks of shape (frames, channels), from within one run."""


@dataclass(frozen=True)
class Block:
    recording: int
    first: int
    values: Floats
    fresh: bool
    """Whether it begins a run."""
    last: bool
    """Whether it ends one."""

    def holding(self, values: Floats) -> "Block":
        return replace(self, values=values)


def cut(blocks: Iterable[Floats], hop: int, span: int, lead: int) -> Iterator[Floats]:
    """Recut blocks of samples so that each holds a whole number of frames.

    Frame t covers `span` samples from t × hop − lead, with zeros outside the recording. There is
    a frame for each hop whose centre is inside it, and always at least one.
    """
    pending, skip = np.zeros(max(lead, 0), np.float32), max(-lead, 0)
    total = made = 0
    ready = None
    for block in blocks:
        total += len(block)
        pending, skip = np.concatenate([pending, block[skip:]]), max(0, skip - len(block))
        if (count := (len(pending) - span) // hop + 1) > 0:
            if ready is not None:
                yield ready
            ready, pending = pending[: (count - 1) * hop + span], pending[count * hop :]
            made += count
    # The last frames join the block before them, so that a short clip is a single block.
    head = pending[:0] if ready is None else ready[: len(ready) - span + hop]
    count = len(head) // hop + max(1, (total + hop // 2) // hop) - made
    tail = np.concatenate([head, pending, np.zeros(span + hop, np.float32)])
    if total:
        yield tail[: (count - 1) * hop + span]


def read_blocks(
    reader: FrameReader, recordings: Sequence[Recording], skips: Skips, title: str
) -> Iterator[Block]:
    """This process's recordings. One that fails is cut short, and is named in `skips`."""
    own = consecutive(recordings)
    total, done = sum(recordings[number].seconds for number in own), 0.0
    with progress(title) as update:
        for number in own:
            recording = recordings[number]
            with skips.tolerating(recording.name, alone=len(recordings) == 1):
                for block in _blocks(reader, number, recording):
                    yield block
                    update(
                        (done + (block.first + len(block.values)) * reader.frame_seconds) / total
                    )
            done += recording.seconds


def _blocks(reader: FrameReader, number: int, recording: Recording) -> Iterator[Block]:
    for start, stop in reader.runs(recording):
        blocks, first = reader.frames(recording, start, stop), round(start / reader.frame_seconds)
        if (values := next(blocks, None)) is None:
            raise InputError(f"{recording.name}: is too short for a frame. Leave it out.")
        fresh = True
        while values is not None:
            following = next(blocks, None)
            yield Block(number, first, values, fresh, following is None)
            first, values, fresh = first + len(values), following, False
