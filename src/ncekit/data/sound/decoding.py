"""Finding and measuring sound, and decoding it to mono blocks in bounded memory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from ncekit.data.options import MAX_RATE
from ncekit.data.recordings import (
    Floats,
    Recording,
    Skips,
    as_items,
    column_names,
    find_files,
    shown,
)
from ncekit.data.sound.containers import FileBytes, Segment, SegmentFile, skip_tags, split
from ncekit.data.sound.streaming import Mixer, check_finite
from ncekit.errors import InputError, need_extra, warn

# A header's lower rate, or greater length, would make days of work from a small file.
MIN_RATE, MAX_DAYS = 100, 30
MAX_LOSS = 0.02
SUFFIXES = {
    *(".wav", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".flac"),
    *(".ogg", ".oga", ".opus", ".mp3", ".m4a"),
}
BLOCK = 1 << 19


def measure(path: Path, strict: bool) -> tuple[tuple[Segment, ...], float]:
    """Return a file's segments, each with its rate and true length, and their total seconds.

    Damage gives a warning or, for a file that was cut short when `strict`, an error.
    """
    with _open_bytes(path) as data:
        if not data.size:
            raise InputError(f"{path}: the file is empty. Copy it again.")
        found, stray = split(data)
        is_alone = len(found) == 1 and not stray and found[0].start <= skip_tags(data, 0)
    segments, errors = [], []
    for segment in found:
        try:
            segments.append(_measure_segment(path, segment, is_alone))
        except InputError as error:
            stray += segment.stop - segment.start
            errors.append(error)
    if not segments:
        raise errors[0]
    if (seconds := sum((x.frames or 0) / x.rate for x in segments)) > 86_400 * MAX_DAYS:
        raise InputError(
            f"{path}: gives no length, or one over {MAX_DAYS} days. Export it again, in parts."
        )
    _report(path, segments, stray, seconds, strict)
    return tuple(segments), seconds


def decode(path: Path, segment: Segment, first: int, stop: float, size: int) -> Iterator[Floats]:
    """Decode blocks of (samples, channels) with up to `size` numbers, from `first` to `stop`."""
    position, end = first, int(min(stop, segment.frames or 0))
    if segment.format == "mp4":
        for block in _decode_m4a(path, segment, first, size):
            yield block[: int(min(len(block), stop - position))]
            if (position := position + len(block)) >= stop:
                return
    else:
        with _open_sound(path, segment) as file:
            try:
                if first:
                    file.seek(first)
                while position < end and len(
                    block := file.read(min(end - position, size // file.channels), "float32", True)
                ):
                    position += len(block)
                    yield block
            except soundfile.LibsndfileError as error:
                raise _cut_off_error(path, "decoding failed part of the way through") from error
    if position < (1 - MAX_LOSS) * end:
        raise _cut_off_error(path, f"{position:,} of {end:,} samples are there")
    if position < end:
        warn(f"{path}: is damaged. {(end - position) / segment.rate:.3g} s can't be decoded.")


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Stops soundfile from seeking after each read, which upsets the MP3 decoder."""
        return False


def find_recordings(data: Any, rate: int | None, skips: Skips) -> list[Recording]:
    """Find and measure the recordings in paths, a `path` column, or arrays at `rate`."""
    items = _paths_or_arrays(data)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return [_from_array(item, f"array {number}", rate) for number, item in enumerate(items)]

    def read(file: Path) -> list[Recording]:
        segments, seconds = measure(file, skips.strict)
        top = max(segment.rate for segment in segments)
        return [Recording(shown(file), file, top, seconds, segments=segments)]

    return skips.read_each(find_files(items, SUFFIXES), read)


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


def _measure_segment(path: Path, segment: Segment, is_alone: bool) -> Segment:
    if segment.format == "mp4":
        with _open_m4a(path, segment) as stream:
            rate, channels = stream.rate, stream.channels
            frames = round((stream.duration or 0) * stream.time_base * rate)
    else:
        is_file = is_alone and not segment.patches
        with _open_sound(path, segment, is_file) as file:
            rate, channels, frames = file.samplerate, file.channels, file.frames - segment.lost
            is_alone = is_file and file.frames >= (segment.frames or 0)
        frames = frames if segment.frames is None else segment.frames
    if frames <= 0:
        raise InputError(f"{path}: holds no sound. Export it again.")
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(
            f"{path}: its rate of {rate:,} Hz isn't from {MIN_RATE} to {MAX_RATE:,}. Resample it."
        )
    return replace(segment, frames=frames, rate=rate, channels=channels, is_file=is_alone)


def _report(path: Path, segments: list[Segment], stray: int, seconds: float, strict: bool) -> None:
    """Warn of what was repaired. Refuse a cut file if `strict`, or if it must be a bad copy."""
    states, findings = {segment.state for segment in segments}, []
    if "cut" in states:
        # FLAC and MP3 get their length when they are finished, so the rest existed once.
        lost = sum(segment.lost / segment.rate for segment in segments)
        if strict or (len(segments) == 1 and lost > MAX_LOSS * seconds):
            raise _cut_off_error(path, f"only {seconds:,.2f} s are there")
        findings.append("was cut short")
    if "unfinished" in states:
        findings.append("has an unfinished header, as when a recorder loses power")
    if stray:
        findings.append(f"has {stray:,} bytes that are damaged, cut short or not sound")
    if len(segments) > 1:
        findings.append(f"holds {len(segments):,} parts, which are read one after another")
    if findings:
        warn(f"{path}: {', and '.join(findings)}. All {seconds:,.2f} s of its sound are used.")


@contextmanager
def _open_sound(path: Path, segment: Segment, is_file: bool = False) -> Iterator[_Sequential]:
    try:
        if is_file or segment.is_file:
            with _Sequential(os.fsencode(path) if os.name == "posix" else path) as file:
                yield file
        else:
            with _open_bytes(path) as data, _Sequential(SegmentFile(data, segment)) as file:
                yield file
    except (soundfile.LibsndfileError, TypeError) as error:
        raise InputError(
            f"{path}: isn't sound in a known format, or its header is damaged. "
            "Export it again as WAV, FLAC, OGG, MP3 or AIFF."
        ) from error


def _decode_m4a(path: Path, segment: Segment, first: int, size: int) -> Iterator[Floats]:
    """Decode blocks of (samples, channels) with up to `size` numbers, from sample `first` on."""
    with _open_m4a(path, segment) as stream:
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
def _open_m4a(path: Path, segment: Segment) -> Iterator[Any]:
    """Open the sound's stream with FFmpeg, through the optional `av` package."""
    need_extra("m4a", f"{path}: m4a", "av")
    import av

    with _open_bytes(path) as data:
        file: Any = SegmentFile(data, segment)
        try:
            # With an open file and a fixed format, no name or content can point elsewhere.
            with av.open(file, "r", format="mp4", metadata_errors="replace") as container:
                yield container.streams.audio[0]
        except (av.FFmpegError, OSError, IndexError, ValueError, AttributeError) as error:
            raise InputError(
                f"{path}: is empty, cut off or damaged, or has no sound. Copy or export it again."
            ) from error


@contextmanager
def _open_bytes(path: Path) -> Iterator[FileBytes]:
    try:
        with path.open("rb") as file:
            yield FileBytes(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the file.") from error


def _cut_off_error(path: Path, detail: str) -> InputError:
    return InputError(f"{path}: is cut off or damaged ({detail}). Copy or export it again.")


def _mono(path: Path, segment: Segment, first: int, stop: float, name: str) -> Iterator[Floats]:
    """Decode samples `first` to `stop`, mixed as they are in the whole segment."""
    mixer = Mixer(segment.rate, segment.channels)
    position = mixer.first_needed(first)
    blocks = decode(path, segment, position, stop + mixer.ahead, BLOCK)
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


def _split_block(block: Floats, size: int) -> Iterator[Floats]:
    return (block[start : start + size] for start in range(0, len(block), size))


def _paths_or_arrays(data: Any) -> list[Any]:
    if hasattr(data, "columns"):
        if "path" not in column_names(data):
            raise InputError(f"The data frame needs a path column. It has {column_names(data)}.")
        data = np.asarray(data["path"], object)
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
