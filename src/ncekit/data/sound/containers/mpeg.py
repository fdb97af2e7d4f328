"""MP3: frames, which must be counted unless a Xing frame before them gives the true number."""

import re
from itertools import product
from typing import NamedTuple

from ncekit.data.sound.containers.segments import BLOCK, FileBytes, Segment, skip_tags

SIGNATURE = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xeb]")
XING = (b"Xing", b"Info")
MAX_FRAME, RUN = 2881, 4
# The code of MPEG-1, 2 and 2.5 in a header, each with the number that divides the sample rates.
VERSIONS, RATES, BIT = ((3, 1), (2, 2), (0, 4)), (44_100, 48_000, 32_000), (0, 1)
# In kbit/s, by version and layer.
MPEG1_KBPS = {
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


class StreamFormat(NamedTuple):
    """What stays the same from one frame of a stream to the next."""

    sizes: dict[bytes, int]
    """Of a frame in bytes, by the first three bytes of its header."""
    samples: int
    xing: tuple[int, int]
    """Where a Xing frame has its name, in stereo and in mono."""


def _stream_formats() -> dict[bytes, StreamFormat]:
    """Map the first three bytes of every valid frame header to its stream's format."""
    streams = dict[bytes, StreamFormat]()
    for (version, divisor), layer, (code, rate) in product(VERSIONS, (2, 3), enumerate(RATES)):
        samples = 576 if layer == 3 and divisor > 1 else 1152
        sizes, bit_rates = {}, enumerate(MPEG2_KBPS if divisor > 1 else MPEG1_KBPS[layer], 1)
        for (number, speed), unchecked, padded, private in product(bit_rates, BIT, BIT, BIT):
            second = 0xE0 | version << 3 | (4 - layer) << 1 | unchecked
            header = bytes([0xFF, second, number << 4 | code << 2 | padded << 1 | private])
            sizes[header] = 125 * samples * speed * divisor // rate + padded
        xing = (21, 13) if divisor > 1 else (36, 21)
        streams |= dict.fromkeys(sizes, StreamFormat(sizes, samples, xing))
    return streams


STREAM_FORMATS = _stream_formats()


def segment_at(data: FileBytes, start: int) -> Segment | None:
    """Return the unbroken run of frames of one rate that begins at `start`, or else None."""
    if not (stream := STREAM_FORMATS.get(head := data.at(start, 3))):
        return None
    stated, size = _xing_counts(data, start)
    if stated and 0 < size <= data.size - start:
        after = skip_tags(data, start + size)
        if after >= data.size or _xing_offset(data, after):
            return Segment(start, start + size, "mp3")
    second = start + stream.sizes[head]
    if not _begins_run(data, second):
        return None
    first = second if _xing_offset(data, start) else start
    count, stop = _count_frames(data, first, stated or data.size)
    if stated:  # Some encoders count the Xing frame itself.
        state = "cut" if count < stated - 1 else "whole"
        return Segment(start, stop, "mp3", state, lost=(stated - count) * stream.samples)
    # Without the number, libsndfile takes all frames to be of the first one's size.
    return Segment(first, stop, "mp3", frames=count * stream.samples, padding=count * MAX_FRAME)


def _begins_run(data: FileBytes, place: int) -> bool:
    """Whether several frames follow one another there, as they don't by chance."""
    count, stop = _count_frames(data, place, RUN)
    return count == RUN or (count > 0 and skip_tags(data, stop) >= data.size)


def _count_frames(data: FileBytes, place: int, most: int) -> tuple[int, int]:
    """Count the whole frames like the first, up to the next Xing frame, and find their end."""
    head, count = data.at(place, 4), 0
    if len(head) < 4 or not (stream := STREAM_FORMATS.get(head[:3])):
        return 0, place
    sizes, mono = stream.sizes, head[3] >= 0xC0
    name = stream.xing[mono]
    while True:
        block, at = data.at(place, min(BLOCK, (most - count) * MAX_FRAME)), 0
        last = len(block)
        while (
            count < most
            and (end := at + sizes.get(block[at : at + 3], BLOCK + 1)) <= last
            and (block[at + 3] >= 0xC0) == mono
            and not block.startswith(XING, at + name)
        ):
            at, count = end, count + 1
        if not at:
            return count, place
        place += at


def _xing_offset(data: FileBytes, frame: int) -> int | None:
    """Return where a frame has its Xing tag, or None if it is an ordinary frame."""
    if len(head := data.at(frame, 4)) < 4 or not (stream := STREAM_FORMATS.get(head[:3])):
        return None
    place = frame + stream.xing[head[3] >= 0xC0]
    return place if data.at(place, 4) in XING else None


def _xing_counts(data: FileBytes, frame: int) -> tuple[int, int]:
    """Return the numbers of frames and of bytes that a Xing frame states, or zeros."""
    if not (place := _xing_offset(data, frame)) or not (flags := data.number(place + 4, 4)) & 1:
        return 0, 0
    return data.number(place + 8, 4), data.number(place + 12, 4) if flags & 2 else 0
