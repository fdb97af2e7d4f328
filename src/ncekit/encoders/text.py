"""Encoders of lines of text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ncekit.data.frames import Block
from ncekit.data.recordings import Recording, Skips
from ncekit.data.text.modality import Text
from ncekit.data.text.sources import Line
from ncekit.encoders.base import Encoder


@dataclass(frozen=True)
class TextEncoder(Encoder):
    is_quick = True

    @property
    def modality(self) -> Text:
        return Text()

    @property
    def width(self) -> int:
        return int(next(self.vectors([])).shape[1])

    def vectors(self, lines: Iterable[Line]) -> Iterator[Any]:
        """Give a row for every line, however long, and for blank ones too, in one piece or more."""
        raise NotImplementedError

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        return self.modality.blocks(recordings, skips, lambda source: self.vectors(source.lines()))
