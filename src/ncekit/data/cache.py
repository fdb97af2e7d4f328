"""Training input, decoded once into a temporary file of bounded size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ncekit.data.recordings import Ints, NothingReadError, Recording, Skips
from ncekit.data.scratch import MAX_BYTES, RowFile
from ncekit.data.sequence_modality import SequenceModality
from ncekit.data.shards import balanced_share, sample_spans
from ncekit.progress import progress

# The least and the most frames to aim for in a piece, when the input is sampled.
PIECES = (250, 1500)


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
        """Select runs by their indices."""
        return Stretches(*(column[which] for column in vars(self).values()))

    def part(self, skip: Ints, length: Ints) -> "Stretches":
        """Return `length` frames of each run, after its first `skip`."""
        return Stretches(self.recording, self.start + skip, self.offset + skip, length)


@dataclass(frozen=True)
class FrameCache:
    """Frames, (frames, channels), and where each recording's lie among them."""

    frames: RowFile
    stretches: Stretches


@contextmanager
def cache_frames(
    reader: SequenceModality, recordings: Sequence[Recording], seconds: float, skips: Skips
) -> Iterator[FrameCache]:
    """Decode up to `seconds` of this process's share of the recordings into a temporary file."""
    frame = reader.frame_seconds
    spans = [(n, *run) for n, recording in enumerate(recordings) for run in reader.runs(recording)]
    limit = min(seconds, MAX_BYTES / (4 * reader.channels) * frame)
    pieces = sample_spans(balanced_share(spans), limit, (PIECES[0] * frame, PIECES[1] * frame))
    runs = []
    with RowFile(np.float32, reader.channels) as file:
        with progress("Reading") as update:
            total = sum(stop - start for _, start, stop in pieces)
            for number, start, stop in pieces:
                recording, offset = recordings[number], file.length
                with skips.tolerating(recording.name, alone=len(recordings) == 1):
                    for frames in reader.frames(recording, start, stop):
                        file.append(frames)
                        update(file.length * frame / total)
                    runs.append((number, round(start / frame), offset, file.length - offset))
        skips.pool()
        if not runs:
            raise NothingReadError
        yield FrameCache(file, Stretches(*np.array(runs, np.int64).T))
