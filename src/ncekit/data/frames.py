"""Recordings as a stream of blocks of frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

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
