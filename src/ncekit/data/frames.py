"""Recordings as a stream of blocks of frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.shards import consecutive
from ncekit.errors import InputError
from ncekit.progress import progress

MAX_DENSE_WIDTH = 1 << 14


class FrameReader(Protocol):
    """What a modality gives the layers above: any stretch of a recording, as frames."""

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
    fresh: bool = True
    """Whether it begins a run."""
    last: bool = True
    """Whether it ends one."""

    def holding(self, values: Floats) -> "Block":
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
