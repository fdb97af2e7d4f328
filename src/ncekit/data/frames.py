"""Recordings as a stream of blocks of frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.errors import InputError
from ncekit.progress import progress

MAX_DENSE_WIDTH = 1 << 14


class FrameReader(Protocol):
    """Reads any stretch of a recording as frames, whatever kind of data it is."""

    @property
    def frame_seconds(self) -> float: ...

    @property
    def channels(self) -> int: ...

    def runs(self, recording: Recording) -> list[tuple[float, float]]:
        """Return the start and end of each stretch between gaps, in seconds."""

    def frames(self, recording: Recording, start: float, stop: float) -> Iterator[Floats]:
        """Yield blocks of shape (frames, channels), from within one run."""


@dataclass(frozen=True)
class Block:
    """Consecutive frames of one recording, from its frame `first` on."""

    recording: int
    first: int
    values: Floats
    fresh: bool = True
    """Whether it begins a run."""
    last: bool = True
    """Whether it ends one."""

    def holding(self, values: Floats) -> "Block":
        """Return a block in the same place, with other values."""
        return replace(self, values=values)


def stack(parts: Sequence[Any]) -> Any:
    """Join arrays of rows, or sparse matrices of them."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack(parts, "csr")


def dense(values: Any) -> Floats:
    """Return rows as an array, even if they are a sparse matrix."""
    if isinstance(values, np.ndarray):
        return values
    if values.shape[1] > MAX_DENSE_WIDTH:
        raise InputError(
            f"Rows of {values.shape[1]:,} features, nearly all zero, are too wide to write. "
            "Embed with classic, which takes the commonest words."
        )
    return np.asarray(values.toarray())


def read_blocks(
    reader: FrameReader, recordings: Sequence[Recording], skips: Skips, title: str
) -> Iterator[Block]:
    """Yield the recordings' frames, with progress under `title`.

    A recording that fails is cut short, and is named in `skips`.
    """
    total, done = sum(recording.seconds for recording in recordings), 0.0
    with progress(title) as update:
        for number, recording in enumerate(recordings):
            with skips.tolerating(recording.name, alone=len(recordings) == 1):
                for block in _recording_blocks(reader, number, recording):
                    yield block
                    seconds = (block.first + len(block.values)) * reader.frame_seconds
                    update((done + seconds) / total)
            done += recording.seconds


def _recording_blocks(reader: FrameReader, number: int, recording: Recording) -> Iterator[Block]:
    for start, stop in reader.runs(recording):
        blocks, first = reader.frames(recording, start, stop), round(start / reader.frame_seconds)
        if (values := next(blocks, None)) is None:
            raise InputError(f"{recording.name}: is too short for a frame. Leave it out.")
        fresh = True
        while values is not None:
            following = next(blocks, None)
            yield Block(number, first, values, fresh, following is None)
            first, values, fresh = first + len(values), following, False
