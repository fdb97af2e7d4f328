"""WAV, RF64, Wave64 and AIFF: a list of chunks, one of which holds the samples."""

import re
from dataclasses import dataclass
from typing import Literal

from ncekit.data.sound.containers.segments import NOT_ZERO, FileBytes, Segment, skip_tags

SIGNATURE = re.compile(
    rb"(?:RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]|riff\x2e\x91\xcf\x11", re.DOTALL
)
METADATA = re.compile(rb"(?i)LIST|id3 |bext|guan|wamd|[ai]XML|_PMX|cue |smpl|JUNK|ANNO|MARK|APPL")
CHUNK_OR_TAG = re.compile(rb"(?=[A-Za-z_][ -~]{3}|ID3|TAG)")
MAX_CHUNKS, MAX_METADATA = 1000, 1 << 20
# Programs that write to a pipe can't know the length, and put in a number near 2³¹ or 2³².
UNKNOWN_SIZE = 0x7E00_0000


@dataclass(frozen=True)
class ChunkFormat:
    """How one of these formats lays out a chunk's header."""

    samples: bytes
    """The name of the chunk that holds them."""
    order: Literal["little", "big"]
    name_bytes: int = 4
    size_bytes: int = 4
    counted: int = 0
    """How much of a chunk's own header its size includes."""
    alignment: int = 2

    @property
    def header(self) -> int:
        """The size of a chunk's header, in bytes."""
        return self.name_bytes + self.size_bytes

    def end(self, data: FileBytes, chunk: int) -> int:
        """Return where the chunk that starts at `chunk` states that it ends."""
        size = data.number(chunk + self.name_bytes, self.size_bytes, self.order)
        return chunk + self.header + max(0, size - self.counted)


CHUNK_FORMATS = {
    b"RIFF": ChunkFormat(b"data", "little"),
    b"RF64": ChunkFormat(b"data", "little"),
    b"RIFX": ChunkFormat(b"data", "big"),
    b"FORM": ChunkFormat(b"SSND", "big"),
    b"riff": ChunkFormat(b"data", "little", name_bytes=16, size_bytes=8, counted=24, alignment=8),
}
RF64_SIZES = 20


def segment_at(data: FileBytes, start: int) -> Segment | None:
    """Return the segment that begins at `start`, or None if no such file begins there.

    It has the header and the samples. The chunks after them are part of it, or its trailer.
    """
    if not SIGNATURE.match(head := data.at(start, 12)):
        return None
    kind, dialect = head[:4], CHUNK_FORMATS[head[:4]]
    chunk = start + dialect.header + dialect.name_bytes
    for _ in range(MAX_CHUNKS):
        if data.at(chunk, 4) == dialect.samples:
            break
        end = dialect.end(data, chunk)
        chunk = end + (start - end) % dialect.alignment
    else:
        return None
    first, stated = chunk + dialect.header, dialect.end(data, chunk)
    if first > data.size:
        return None
    if kind == b"RF64":
        stated = first + data.number(start + RF64_SIZES + 8, 8, "little")
    end, stop = _end_of_samples(data, head, first, stated)
    unknown = stated - first >= (1 << 62 if kind in (b"RF64", b"riff") else UNKNOWN_SIZE)
    state = "whole" if unknown or end == stated else "cut" if end < stated else "unfinished"
    # libsndfile stops at the stated end or the file's, but takes Wave64's last chunks for samples.
    if (end == stated and kind != b"riff") or (end == data.size < stated and kind == b"RIFF"):
        return Segment(start, stop, state=state)

    def field(place: int, value: int, count: int = dialect.size_bytes) -> tuple[int, bytes]:
        return place, min(value, 256**count - 1).to_bytes(count, dialect.order)

    if kind == b"RF64":
        sizes = start + RF64_SIZES
        patches = field(sizes, end - start - 8, 8), field(sizes + 8, end - first, 8)
    elif kind in (b"RIFF", b"RIFX"):  # These sizes tell libsndfile to read on, even past 4 GB.
        patches = field(start + 4, 8), field(first - 4, 0)
    else:
        whole = end - start - dialect.header + dialect.counted
        patches = (
            field(start + dialect.name_bytes, whole),
            field(first - dialect.size_bytes, end - first + dialect.counted),
        )
    return Segment(start, end, state=state, trailer=stop - end, patches=patches)


def _end_of_samples(data: FileBytes, head: bytes, first: int, stated: int) -> tuple[int, int]:
    """Return where the samples end, and where the metadata after them does.

    The stated end is believed if what follows it can't be sound. Otherwise the samples run up to
    the next file or the end of this one, less any chunks that lead exactly there.
    """
    if stated == data.size:
        return stated, stated
    dialect = CHUNK_FORMATS[head[:4]]
    next_file = re.compile(re.escape(head[:4]) + b"...." + re.escape(head[8:]), re.DOTALL)
    if stated < data.size:
        after = stated + (first - stated) % dialect.alignment
        for place in (after, stated):
            if stop := _end_of_metadata(data, dialect, place):
                return stated, stop
        reserved = stated > first + 8 and data.find(NOT_ZERO, stated) == data.size
        if reserved or METADATA.match(data.at(after, 4)):
            return stated, data.find(next_file, stated)
    stop = data.find(next_file, first)
    tail = max(first, stop - MAX_METADATA)
    for match in CHUNK_OR_TAG.finditer(data.at(tail, max(0, stop - tail))):
        if _end_of_metadata(data, dialect, tail + match.start()) == stop:
            return tail + match.start(), stop
    return stop, stop


def _end_of_metadata(data: FileBytes, dialect: ChunkFormat, place: int) -> int | None:
    """Return the end of the file or the start of the next, if only chunks and tags lead there."""
    for _ in range(MAX_CHUNKS):
        if place > data.size:
            return None
        if place == data.size or SIGNATURE.match(head := data.at(place, 12)):
            return place
        if (end := skip_tags(data, place)) == place:
            if not CHUNK_OR_TAG.match(head) or (end := dialect.end(data, place)) > data.size:
                return None
            padding = data.at(end, (place - end) % dialect.alignment)
            end += 0 if padding.strip(b"\0 ") else len(padding)
        place = end
    return None
