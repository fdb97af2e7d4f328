"""A file's bytes, and a stretch of them that is a sound file of its own."""

import io
import re
from dataclasses import dataclass
from typing import IO, Literal

BLOCK, OVERLAP = 1 << 16, 32
NOT_ZERO = re.compile(rb"[^\0]")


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
