"""Where the sound in a file really begins and ends, whatever its headers state.

A file is split into segments, each of which a decoder can take as a sound file of its own, with a
true length.
"""

import io
import re
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import IO, Literal, NamedTuple

import soundfile

BLOCK, OVERLAP = 1 << 16, 32
NOT_ZERO = re.compile(rb"[^\0]")
CHUNKS_START = re.compile(
    rb"(?:RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]|riff\x2e\x91\xcf\x11", re.DOTALL
)
FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
OGG_START = re.compile(rb"OggS\0\x02\0{8}")
MP3_START = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xeb]")
ANY_START = re.compile(
    b"|".join(x.pattern for x in (CHUNKS_START, FLAC_START, OGG_START, MP3_START)), re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Segment:
    """Bytes `start` to `stop` of a file, which a decoder can take as a sound file of its own."""

    start: int
    stop: int
    format: str = ""
    state: str = "whole"
    """Or "unfinished" if its header states too little, or "cut" if its end is missing."""
    trailer: int = 0
    """How many bytes of metadata follow."""
    patches: tuple[tuple[int, bytes], ...] = ()
    """Corrections to its header, each with its place in the file."""
    padding: int = 0
    """Zeros to add, for a decoder that guesses the length from the size."""
    frames: int | None = None
    """How many samples each channel has, or None to ask the decoder."""
    lost: int = 0
    """How many of the samples that its header states aren't there."""
    rate: int = 0
    channels: int = 1
    is_file: bool = False
    """Whether the decoder finds just this when it is given the whole file, which is faster."""


class FileBytes:
    """Slices and searches a file without holding it in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size = file, file.seek(0, io.SEEK_END)

    def at(self, place: int, count: int) -> bytes:
        """Read up to `count` bytes from the offset `place`."""
        self.file.seek(min(max(place, 0), self.size))
        return self.file.read(count)

    def number(self, place: int, count: int, order: Literal["little", "big"] = "big") -> int:
        """Read an unsigned integer of `count` bytes."""
        return int.from_bytes(self.at(place, count), order)

    def find(self, pattern: re.Pattern[bytes], start: int) -> int:
        """Return the offset of the first match from `start` on, or else the file's size."""
        for place in range(start, self.size, BLOCK):
            if match := pattern.search(self.at(place, BLOCK + OVERLAP)):
                return place + match.start()
        return self.size

    def find_last(self, text: bytes, start: int, stop: int) -> int:
        """Return the last offset before `stop` at which `text` begins, or else −1."""
        for end in range(stop, start, -BLOCK):
            place = max(start, end - BLOCK)
            if (found := self.at(place, end - place + len(text) - 1).rfind(text)) >= 0:
                return place + found
        return -1


class SegmentFile:
    """A read-only file object for one segment, with its patches and padding applied."""

    def __init__(self, data: FileBytes, segment: Segment) -> None:
        self.data, self.segment, self.place = data, segment, 0
        self.size = segment.stop - segment.start + segment.padding

    def tell(self) -> int:
        return self.place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.place = max(0, offset + (0, self.place, self.size)[whence])
        return self.place

    def read(self, count: int) -> bytes:
        first, count = self.segment.start + self.place, max(0, min(count, self.size - self.place))
        block = self.data.at(first, max(0, min(count, self.segment.stop - first)))
        for place, patch in self.segment.patches:
            if -len(patch) < (at := place - first) < len(block):
                block = block[: max(at, 0)] + patch[max(-at, 0) :] + block[at + len(patch) :]
        self.place += count
        return block[:count].ljust(count, b"\0")


def split(data: FileBytes) -> tuple[list[Segment], int]:
    """Split a file into a segment for each sound file that was joined into it.

    Also returns the number of bytes that are neither sound nor tags.
    """
    parsers = _chunks_at, _flac_at, _ogg_at, _mp4_at, _mp3_at
    segments, stray, place = list[Segment](), 0, 0
    while (place := skip_tags(data, place)) < data.size:
        if segment := next(filter(None, (parse(data, place) for parse in parsers)), None):
            segments.append(segment)
            place = segment.stop + segment.trailer
        elif not segments and stray > BLOCK:
            break
        else:
            first, place = data.find(NOT_ZERO, place), data.find(ANY_START, place + 1)
            stray += max(0, place - first)
    # Otherwise it is in a rarer format, which the decoder may still know.
    return (segments, stray) if segments else ([Segment(0, data.size)], 0)


def skip_tags(data: FileBytes, place: int) -> int:
    """Return the offset after any ID3 and APE tags, which programs add to every format."""
    while place < data.size:
        head = data.at(place, 32)
        if re.match(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", head, re.DOTALL):
            size = sum(byte << 7 * n for n, byte in enumerate(head[9:5:-1]))
            place += size + (20 if head[5] & 0x10 else 10)
        elif head.startswith(b"APETAGEX"):
            is_header = int.from_bytes(head[20:24], "little") & 1 << 29
            place += 32 + (int.from_bytes(head[12:16], "little") if is_header else 0)
        elif head.startswith(b"TAG"):
            place += 128
        else:
            break
    return place


# WAV, RF64, Wave64 and AIFF: a list of chunks, one of which holds the samples.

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


def _chunks_at(data: FileBytes, start: int) -> Segment | None:
    """Return the segment that begins at `start`, or None if no such file begins there.

    It has the header and the samples. The chunks after them are part of it, or its trailer.
    """
    if not CHUNKS_START.match(head := data.at(start, 12)):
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
        if place == data.size or CHUNKS_START.match(head := data.at(place, 12)):
            return place
        if (end := skip_tags(data, place)) == place:
            if not CHUNK_OR_TAG.match(head) or (end := dialect.end(data, place)) > data.size:
                return None
            padding = data.at(end, (place - end) % dialect.alignment)
            end += 0 if padding.strip(b"\0 ") else len(padding)
        place = end
    return None


# FLAC: each frame's header has its number, so the last one gives the true length.

FLAC_BLOCK_SIZE, FLAC_LENGTH, LENGTH_BITS = 10, 18, 36
"""Two places in the stream's header, and the width of the second field."""
SEARCHED_BYTES, PROBES = 1 << 22, 13
FLAC_SIZES = [0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8))]


def _flac_at(data: FileBytes, start: int) -> Segment | None:
    """Return the FLAC stream that begins at `start`, with its true length, or else None."""
    if not FLAC_START.match(data.at(start, 8)):
        return None
    first, is_last = start + 4, 0
    while not is_last and first < data.size:
        is_last, first = data.number(first, 1) >> 7, first + 4 + data.number(first + 1, 3)
    field, model = data.number(start + FLAC_LENGTH, 8), data.at(first, 16)
    stated, block = field % (1 << LENGTH_BITS), data.number(start + FLAC_BLOCK_SIZE, 2)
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
    segment = Segment(start, data.find(FLAC_START, first), format="flac")
    begins, ends = last_frame(segment.stop)
    if ends == stated:
        return segment

    def of_length(length: int) -> Segment:
        patch = start + FLAC_LENGTH, (field - stated + length % (1 << LENGTH_BITS)).to_bytes(8)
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
    size = FLAC_SIZES[header[2] >> 4] or 1 + int.from_bytes(header[place : place + extra])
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


# Ogg: pages, of which a stream's first and last are marked.

OGG_PAGE, OGG_HEADER, OGG_LAST = b"OggS\0", 27, 4


def _ogg_at(data: FileBytes, start: int) -> Segment | None:
    """Return the link of a chain that begins at `start`, up to its last whole page, or None."""
    place = start
    while OGG_START.match(data.at(place, OGG_HEADER)):  # Streams that play together begin together.
        place = _end_of_page(data, place)
    if place == start:
        return None
    page = stop = data.find(OGG_START, place)
    while (page := data.find_last(OGG_PAGE, start, page)) >= 0:
        if (end := _end_of_page(data, page)) <= stop:
            state = "whole" if data.number(page + len(OGG_PAGE), 1) & OGG_LAST else "cut"
            return Segment(start, end, state=state)
    return None


def _end_of_page(data: FileBytes, page: int) -> int:
    count = data.number(page + OGG_HEADER - 1, 1)
    return page + OGG_HEADER + count + sum(data.at(page + OGG_HEADER, count))


# MP4, as in .m4a: a list of boxes, of which the first names the format.

MAX_BOXES = 1_000_000


def _mp4_at(data: FileBytes, start: int) -> Segment | None:
    """Return the MP4 file that begins at `start`, up to any next one, or else None."""
    if data.at(start + 4, 4) != b"ftyp":
        return None
    place = start
    for _ in range(MAX_BOXES):
        if (size := data.number(place, 4)) == 1:
            size = data.number(place + 8, 8)
        if size < 8 or (place := place + size) >= data.size:
            break
        if data.at(place + 4, 4) == b"ftyp":
            return Segment(start, place, format="mp4")
    return Segment(start, data.size, format="mp4")


# MP3: frames, which must be counted unless a Xing frame before them gives the true number.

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


def _mp3_at(data: FileBytes, start: int) -> Segment | None:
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
