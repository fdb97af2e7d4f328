"""Formats that need FFmpeg, through the optional `av` package."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.recordings import Floats
from ncekit.data.sound.containers.segments import SegmentFile
from ncekit.errors import InputError, need_extra


def read_header(path: Path, file: SegmentFile) -> tuple[int, int, int]:
    """Return the sample rate, the number of channels, and the length in samples."""
    with _open_stream(path, file) as stream:
        frames = round((stream.duration or 0) * stream.time_base * stream.rate)
        return stream.rate, stream.channels, frames


def decode(path: Path, file: SegmentFile, first: int, size: int) -> Iterator[Floats]:
    """Decode blocks of (samples, channels) with up to `size` numbers, from sample `first` on."""
    with _open_stream(path, file) as stream:
        import av

        if first:
            stream.container.seek(int(first / stream.rate / stream.time_base), stream=stream)
        to_floats = av.AudioResampler("fltp", frame_size=size // stream.channels)
        for decoded in chain(stream.container.decode(stream), [None]):
            for frame in to_floats.resample(decoded):
                # A seek lands on a packet's start, which is a little early.
                early = max(0, first - round(frame.time * stream.rate)) if first else 0
                yield np.asarray(frame.to_ndarray(), np.float32).T[early:]


@contextmanager
def _open_stream(path: Path, file: Any) -> Iterator[Any]:
    need_extra("m4a", f"{path}: m4a", "av")
    import av

    try:
        # An open file and a fixed format: neither its name nor its contents can point elsewhere.
        with av.open(file, "r", format="mp4", metadata_errors="replace") as container:
            yield container.streams.audio[0]
    except (av.FFmpegError, OSError, IndexError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path}: is empty, cut off or damaged, or has no sound. Copy or export it again."
        ) from error
