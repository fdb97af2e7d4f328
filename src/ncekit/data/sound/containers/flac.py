"""FLAC: each frame's header has its number, so the last one gives the true length."""

import re
from dataclasses import replace
from itertools import pairwise

import soundfile

from ncekit.data.sound.containers.segments import FileBytes, Segment, SegmentFile

SIGNATURE = re.compile(rb"fLaC[\0\x80]\0\0\x22")
BLOCK_SIZE, LENGTH, LENGTH_BITS = 10, 18, 36
"""Two places in the stream's header, and the width of the second field."""
SEARCHED_BYTES, PROBES = 1 << 22, 13
SIZES = [0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8))]


def segment_at(data: FileBytes, start: int) -> Segment | None:
    """Return the FLAC stream that begins at `start`, with its true length, or else None."""
    if not SIGNATURE.match(data.at(start, 8)):
        return None
    first, is_last = start + 4, 0
    while not is_last and first < data.size:
        is_last, first = data.number(first, 1) >> 7, first + 4 + data.number(first + 1, 3)
    field, model = data.number(start + LENGTH, 8), data.at(first, 16)
    stated, block = field % (1 << LENGTH_BITS), data.number(start + BLOCK_SIZE, 2)
    if not (opening := _frame_range(model, model, block)):
        return None

    def last_frame(stop: int) -> tuple[int, int]:
        while (stop := data.find_last(model[:2], first, stop)) >= 0:
            if found := _frame_range(data.at(stop, 16), model, block):
                return found[0] - opening[0], found[1] - opening[0]
        return 0, 0

    # A large archive mustn't be read through, so a few frames vouch that a file is one stream.
    if (size := data.size - first) > SEARCHED_BYTES and last_frame(data.size)[1] == stated:
        probes = [last_frame(first + size * n // PROBES)[1] for n in range(1, PROBES + 1)]
        if all(a <= b for a, b in pairwise(probes)):
            return Segment(start, data.size, format="flac")
    segment = Segment(start, data.find(SIGNATURE, first), format="flac")
    begins, ends = last_frame(segment.stop)
    if ends == stated:
        return segment

    def of_length(length: int) -> Segment:
        patch = start + LENGTH, (field - stated + length % (1 << LENGTH_BITS)).to_bytes(8)
        return replace(segment, patches=(patch,), frames=length)

    length = ends if _last_frame_is_whole(data, of_length(ends), ends) else begins
    state = "cut" if length < stated else "unfinished" if stated or length < ends else "whole"
    return replace(of_length(length), state=state, lost=max(0, stated - length))


def _frame_range(header: bytes, model: bytes, block: int) -> tuple[int, int] | None:
    """Return a frame's first sample and the one after its last, from its header.

    Returns None unless the frame is of the same stream as the header `model`.
    """
    if len(header) < 7 or header[0] != 0xFF or (header[2] ^ model[2]) & 15:
        return None
    # The number is coded as UTF-8 codes a character. Unusual sizes and rates follow it.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, place = header[4] & 0x7F >> ones, 4 + max(1, ones)
    for byte in header[5:place]:
        number = number << 6 | byte & 0x3F
    extra = {6: 1, 7: 2}.get(header[2] >> 4, 0)
    size = SIZES[header[2] >> 4] or 1 + int.from_bytes(header[place : place + extra])
    place += extra + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
    if (header[3] ^ model[3]) & 15 or _crc8(header[: place + 1]):
        return None
    first = number if header[1] & 1 else number * block
    return first, first + size


def _crc8(header: bytes) -> int:
    """Compute FLAC's checksum, which is 0 for a header that ends with its own."""
    crc = 0
    for byte in header:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ (0x107 if crc & 0x80 else 0)
    return crc


def _last_frame_is_whole(data: FileBytes, segment: Segment, length: int) -> bool:
    """Whether the last frame is whole, which only decoding it can tell."""
    try:
        with soundfile.SoundFile(SegmentFile(data, segment)) as sound:
            return bool(sound.seek(length - 1) == length - 1)
    except soundfile.LibsndfileError:
        return False
