"""Decoding sound to mono blocks at a chosen rate, in bounded memory."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from ncekit.data import m4a
from ncekit.data.recordings import Floats, NothingReadError, Recording, Skips, find_files, shown
from ncekit.errors import InputError
from ncekit.settings.cpc import MAX_RATE

SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc"}
BLOCK, MAX_CHANNELS = 1 << 19, 64
# A header's lower rate, or greater length, would make days of work from a small file.
MIN_FILE_RATE, MAX_DAYS = 100, 30
# Programs that write to a pipe can't know the length, and put in a number near 2³¹ or 2³².
UNKNOWN_SIZE = 0x7E00_0000
SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)


def index(data: Any, rate: int | None, skips: Skips) -> list[Recording]:
    """Recordings for paths, a data frame's `path` column, or arrays at `rate`."""
    items = _items(data)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return [_from_array(item, f"array {number}", rate) for number, item in enumerate(items)]
    files, recordings = find_files(items, SUFFIXES | m4a.SUFFIXES), []
    for file in files:
        with skips.tolerating(shown(file), alone=len(files) == 1):
            recordings.append(_from_file(file))
    if not recordings:
        raise NothingReadError
    return recordings


def samples(
    recording: Recording, rate: int, start: float = 0.0, stop: float | None = None
) -> Iterator[Floats]:
    """Mono blocks at `rate`, from `start` to `stop` seconds."""
    first = round(start * recording.rate)
    left = np.inf if stop is None else round(stop * recording.rate) - first
    resampler = None if rate == recording.rate else soxr.ResampleStream(recording.rate, rate, 1)
    for block in _decode(recording, first):
        block = checked(block[: int(min(left, len(block)))], recording.name)
        if resampler is None:
            yield block
        else:
            yield from map(
                resampler.resample_chunk, _pieces(block, int(BLOCK * recording.rate / rate))
            )
        if (left := left - len(block)) <= 0:
            break
    if resampler is not None:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def checked(block: Floats, name: str) -> Floats:
    if not np.abs(block).max(initial=0) < 1e12:
        raise InputError(f"{name}: has samples that are NaN, infinite or huge. Export it again.")
    return block


def _pieces(block: Floats, size: int) -> Iterator[Floats]:
    return (block[start : start + size] for start in range(0, len(block), size))


def _items(data: Any) -> list[Any]:
    if hasattr(data, "columns"):
        if "path" not in data.columns:
            raise InputError(f"The data frame needs a path column. It has {list(data.columns)}.")
        data = data["path"]
    if isinstance(data, str | os.PathLike) or not isinstance(data, Iterable):
        return [data]
    if getattr(data, "ndim", None) == 1 and np.asarray(data).dtype.kind in "fiu":
        return [data]
    if not (items := list(data)):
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
    mixed = mono(array.reshape(len(array), -1).astype(np.float32, copy=False))
    return Recording(name, mixed, rate, len(mixed) / rate)


def _from_file(path: Path) -> Recording:
    if path.suffix.lower() in m4a.SUFFIXES:
        rate, seconds = m4a.header(path)
    else:
        with _open(path) as file:
            rate, seconds, log = file.samplerate, file.frames / file.samplerate, file.extra_info
        for stated, found in SHORT_CHUNK.findall(log):
            if int(found) + 8 < int(stated) < UNKNOWN_SIZE:
                raise _cut_off(path, f"{int(found):,} of {int(stated):,} bytes are there")
        if "lacks an end-of-stream bit" in log:
            raise _cut_off(path, "its last page is missing")
    if not seconds:
        raise InputError(f"{path}: holds no sound. Remove it, or export it again.")
    if not MIN_FILE_RATE <= rate <= MAX_RATE:
        raise InputError(
            f"{path}: its rate of {rate:,} Hz isn't from {MIN_FILE_RATE} to {MAX_RATE:,}. "
            "Resample it."
        )
    if seconds > 86_400 * MAX_DAYS:
        raise InputError(
            f"{path}: gives no length, or one over {MAX_DAYS} days. Export it again, in parts."
        )
    return Recording(shown(path), path, rate, seconds)


def _decode(recording: Recording, first: int) -> Iterator[Floats]:
    source = recording.source
    if not isinstance(source, Path):
        assert isinstance(source, np.ndarray)
        yield from _pieces(source[first:], BLOCK)
    elif source.suffix.lower() in m4a.SUFFIXES:
        yield from map(mono, m4a.decode(source, first, BLOCK))
    else:
        yield from map(mono, _decode_file(source, first))


def _decode_file(path: Path, position: int) -> Iterator[Floats]:
    with _open(path) as file:
        try:
            if position:
                file.seek(position)
            size = max(1, min(BLOCK // file.channels, file.frames - position))
            while len(block := file.read(size, dtype="float32", always_2d=True)):
                position += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise _cut_off(path, "decoding failed part of the way through") from error
        # An MP3's stated length may be an estimate.
        if position < 0.98 * file.frames:
            raise _cut_off(path, f"{position:,} of {file.frames:,} samples are there")


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Stops soundfile from seeking after each read, which upsets the MP3 decoder."""
        return False


def _open(path: Path) -> _Sequential:
    try:
        with path.open("rb") as file:
            if not file.read(1):
                raise InputError(f"{path}: the file is empty. Remove it, or copy it again.")
        return _Sequential(os.fsencode(path) if os.name == "posix" else path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the file.") from error
    except (soundfile.LibsndfileError, TypeError) as error:
        raise InputError(
            f"{path}: isn't sound in a known format, or its header is damaged. "
            "Export it again as WAV, FLAC, OGG, MP3 or AIFF."
        ) from error


def mono(block: Floats) -> Floats:
    channels = block.shape[1]
    mixed: Floats = block[:, 0] if channels == 1 else block @ np.full(channels, 1 / channels, "f4")
    return np.ascontiguousarray(mixed)


def _cut_off(path: Path, detail: str) -> InputError:
    return InputError(f"{path}: is cut off or damaged ({detail}). Copy or export it again.")
