"""Training input, decoded once into a temporary file of bounded size."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ncekit.data.frames import FrameReader
from ncekit.data.recordings import Floats, Ints, NothingReadError, Recording, Skips
from ncekit.data.shards import dealt, sample
from ncekit.errors import InputError
from ncekit.progress import progress

MAX_BYTES, PIECES = 1 << 30, (250, 1500)


@dataclass(frozen=True)
class Stretches:
    """Unbroken runs of frames. Each array has one entry for each run."""

    recording: Ints
    start: Ints
    """The first frame's number in its recording."""
    offset: Ints
    """The first frame's number in the cache."""
    length: Ints

    def __len__(self) -> int:
        return len(self.length)

    def take(self, which: Ints) -> "Stretches":
        return Stretches(*(column[which] for column in vars(self).values()))

    def part(self, skip: Ints, length: Ints) -> "Stretches":
        """`length` frames of each run, after its first `skip`."""
        return Stretches(self.recording, self.start + skip, self.offset + skip, length)


@dataclass(frozen=True)
class Cache:
    file: IO[bytes]
    channels: int
    stretches: Stretches

    def read(self, offset: int, length: int) -> Floats:
        """Seeks instead of mapping, since mapped pages count as resident memory."""
        self.file.seek(4 * self.channels * offset)
        raw = self.file.read(4 * self.channels * length)
        return np.frombuffer(raw, np.float32).reshape(length, self.channels)


@contextmanager
def cached(
    reader: FrameReader, recordings: Sequence[Recording], seconds: float, skips: Skips
) -> Iterator[Cache]:
    """The frames of up to `seconds` of this process's share. The file vanishes even if killed."""
    row_bytes = 4 * reader.channels
    frame = reader.frame_seconds
    spans = [(n, *run) for n, recording in enumerate(recordings) for run in reader.runs(recording)]
    limit = min(seconds, MAX_BYTES / row_bytes * frame)
    pieces = sample(dealt(spans), limit, (PIECES[0] * frame, PIECES[1] * frame))
    runs = []
    with tempfile.TemporaryFile(prefix="ncekit-") as file:
        with progress("Reading") as update:
            total = sum(stop - start for _, start, stop in pieces)
            for number, start, stop in pieces:
                recording, offset = recordings[number], file.tell() // row_bytes
                with skips.tolerating(recording.name, alone=len(recordings) == 1):
                    for frames in reader.frames(recording, start, stop):
                        write(file, frames)
                        update(file.tell() / row_bytes * frame / total)
                    length = file.tell() // row_bytes - offset
                    runs.append((number, round(start / frame), offset, length))
        skips.pool()
        if not runs:
            raise NothingReadError
        yield Cache(file, reader.channels, Stretches(*np.array(runs, np.int64).T))


def write(file: IO[bytes], values: NDArray[Any]) -> None:
    try:
        file.write(values.tobytes())
    except OSError as error:
        raise InputError(
            f"{tempfile.gettempdir()}: can't hold the decoded input ({error.strerror}). "
            "Set TMPDIR to a folder with 1 GB free."
        ) from error
