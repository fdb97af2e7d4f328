"""Recordings as a stream of blocks of frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.shards import consecutive
from ncekit.errors import InputError
from ncekit.progress import progress


class FrameReader(Protocol):
    """What a domain gives the layers above: any stretch of a recording, as frames."""

    frame_seconds: float
    channels: int

    def frames(
        self, recording: Recording, start: float = 0.0, stop: float | None = None
    ) -> Iterator[Floats]:
        """Blocks of shape (frames, channels)."""


@dataclass(frozen=True)
class Block:
    recording: int
    first: int
    values: Floats
    last: bool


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
    """This process's recordings. One that fails has no `last` block, and is named in `skips`."""
    own = consecutive(recordings)
    total, done = sum(recordings[number].seconds for number in own), 0.0
    with progress(title) as update:
        for number in own:
            recording = recordings[number]
            with skips.tolerating(recording.name, alone=len(recordings) == 1):
                blocks = reader.frames(recording)
                first, values = 0, next(blocks, None)
                if values is None:
                    raise InputError(f"{recording.name}: is too short for a frame. Leave it out.")
                while values is not None:
                    following = next(blocks, None)
                    yield Block(number, first, values, following is None)
                    first, values = first + len(values), following
                    update((done + first * reader.frame_seconds) / total)
            done += recording.seconds
