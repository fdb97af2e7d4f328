"""Decoding sound to mono blocks at a chosen rate, in bounded memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from ncekit.data.arrays import as_items
from ncekit.data.recordings import Floats, NothingReadError, Recording, Skips, find_files, shown
from ncekit.data.sound import files as sound_files
from ncekit.data.sound.containers.segments import Segment
from ncekit.data.sound.mixing import Mixer
from ncekit.errors import InputError

SUFFIXES = {
    *(".wav", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".flac"),
    *(".ogg", ".oga", ".opus", ".mp3", ".m4a"),
}
BLOCK = 1 << 19


def find_recordings(data: Any, rate: int | None, skips: Skips) -> list[Recording]:
    """Find and measure the recordings in paths, a `path` column, or arrays at `rate`."""
    items = _paths_or_arrays(data)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return [_from_array(item, f"array {number}", rate) for number, item in enumerate(items)]
    files, recordings = find_files(items, SUFFIXES), []
    for file in files:
        with skips.tolerating(shown(file), alone=len(files) == 1):
            segments, seconds = sound_files.measure(file, skips.strict)
            top = max(segment.rate for segment in segments)
            recordings.append(Recording(shown(file), file, top, seconds, segments=segments))
    if not recordings:
        raise NothingReadError
    return recordings


def samples(
    recording: Recording, rate: int, start: float = 0.0, stop: float | None = None
) -> Iterator[Floats]:
    """Yield a recording's mono samples at `rate` in blocks, from `start` to `stop` seconds."""
    source, end = recording.source, np.inf if stop is None else stop
    if isinstance(source, np.ndarray):
        first = round(start * recording.rate)
        after = None if stop is None else round(stop * recording.rate)
        blocks = _split_block(source[first:after], BLOCK)
        yield from _resampled(blocks, recording.rate, rate, recording.name)
        return
    assert isinstance(source, Path)
    for segment in recording.segments:
        assert segment.frames
        first, last = max(0, round(start * segment.rate)), np.round(end * segment.rate)
        if first < min(last, segment.frames):
            blocks = _mono(source, segment, first, last, recording.name)
            yield from _resampled(blocks, segment.rate, rate, recording.name)
        start, end = (time - segment.frames / segment.rate for time in (start, end))


def _mono(path: Path, segment: Segment, first: int, stop: float, name: str) -> Iterator[Floats]:
    """Decode samples `first` to `stop`, mixed as they are in the whole segment."""
    mixer = Mixer(segment.rate, segment.channels)
    position = mixer.first_needed(first)
    blocks = sound_files.decode(path, segment, position, stop + mixer.ahead, BLOCK)
    for block in mixer.mix(check_finite(block, name) for block in blocks):
        wanted = block[max(0, first - position) : int(np.clip(stop - position, 0, len(block)))]
        position += len(block)
        if len(wanted):
            yield wanted


def _resampled(blocks: Iterable[Floats], old: float, new: int, name: str) -> Iterator[Floats]:
    blocks = (check_finite(block, name) for block in blocks)
    if old == new:
        yield from blocks
        return
    resampler = soxr.ResampleStream(old, new, 1)
    for block in blocks:
        yield from map(resampler.resample_chunk, _split_block(block, int(BLOCK * old / new)))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def check_finite(block: Floats, name: str) -> Floats:
    """Return the block, or fail if it has samples that are NaN, infinite or huge."""
    if not np.abs(block).max(initial=0) < 1e12:
        raise InputError(f"{name}: has samples that are NaN, infinite or huge. Export it again.")
    return block


def _split_block(block: Floats, size: int) -> Iterator[Floats]:
    return (block[start : start + size] for start in range(0, len(block), size))


def _paths_or_arrays(data: Any) -> list[Any]:
    if hasattr(data, "columns"):
        if "path" not in data.columns:
            raise InputError(f"The data frame needs a path column. It has {list(data.columns)}.")
        data = data["path"]
    if getattr(data, "ndim", None) == 1 and np.asarray(data).dtype.kind in "fiu":
        return [data]
    if not (items := as_items(data)):
        raise InputError("No recordings were given. Pass files, folders or arrays of samples.")
    return items


def _from_array(item: Any, name: str, rate: int | None) -> Recording:
    array = np.asarray(item)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{name}: expected paths alone, or numbers of shape (samples,) or (samples, channels), "
            f"got {array.dtype} of shape {array.shape}."
        )
    if len(array) <= array[0].size or len(array) <= 8:
        raise InputError(
            f"{name}: shape {array.shape} is too few samples. Give a list of recordings, "
            "each (samples,) or (samples, channels)."
        )
    if rate is None:
        raise InputError(
            "Arrays carry no sample rate. Give one for sound, as in CPC(rate=16000), "
            'or use CPC(kind="series").'
        )
    block = array.reshape(len(array), -1).astype(np.float32, copy=False)
    with np.errstate(all="ignore"):  # Samples that aren't finite are refused when they are read.
        mixed = Mixer(rate, block.shape[1]).mix_whole(block)
    return Recording(name, mixed, rate, len(mixed) / rate)
