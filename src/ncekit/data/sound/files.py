"""Measuring and decoding a sound file's segments, and saying what is wrong with it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import soundfile

from ncekit.data.options import MAX_RATE
from ncekit.data.recordings import Floats
from ncekit.data.sound import containers, m4a
from ncekit.data.sound.containers.segments import FileBytes, Segment, SegmentFile, skip_tags
from ncekit.errors import InputError, warn

# A header's lower rate, or greater length, would make days of work from a small file.
MIN_RATE, MAX_DAYS = 100, 30
MAX_LOSS = 0.02


def measure(path: Path, strict: bool) -> tuple[tuple[Segment, ...], float]:
    """Return a file's segments, each with its rate and true length, and their total seconds.

    Damage gives a warning or, for a file that was cut short when `strict`, an error.
    """
    with _open_bytes(path) as data:
        if not data.size:
            raise InputError(f"{path}: the file is empty. Copy it again.")
        found, stray = containers.split(data)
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
        with _open_bytes(path) as data:
            for block in m4a.decode(path, SegmentFile(data, segment), first, size):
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


def _measure_segment(path: Path, segment: Segment, is_alone: bool) -> Segment:
    if segment.format == "mp4":
        with _open_bytes(path) as data:
            rate, channels, frames = m4a.read_header(path, SegmentFile(data, segment))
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


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Stops soundfile from seeking after each read, which upsets the MP3 decoder."""
        return False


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


@contextmanager
def _open_bytes(path: Path) -> Iterator[FileBytes]:
    try:
        with path.open("rb") as file:
            yield FileBytes(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the file.") from error


def _cut_off_error(path: Path, detail: str) -> InputError:
    return InputError(f"{path}: is cut off or damaged ({detail}). Copy or export it again.")
