"""The example of a search: a whole item, or a stretch of a recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ncekit.data.frames import Block, frame_ranges, pool_rows, stack
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.sequence_modality import in_time
from ncekit.data.spelling import short_list
from ncekit.data.units import Unit
from ncekit.encoders.base import Encoder
from ncekit.encoders.store import FeatureStore
from ncekit.errors import InputError, warn

MAX_NUMBERS = 1 << 26
"""In the frames of a stretch."""


@dataclass(frozen=True)
class Example:
    recording: Recording
    row: int | None
    """Of a file of lines or images. Without one, all its items are averaged."""
    start: float | None
    end: float | None

    @classmethod
    def find(
        cls, encoder: Encoder, like: Any, part: str | None, start: float | None, end: float | None
    ) -> "Example":
        found = encoder.index([like], Skips(strict=True))
        names, row = [x.part for x in found], None
        if part is not None and part in names:
            found = [found[names.index(part)]]
        elif part is not None and len(found) == 1 and part.isdecimal() and names == [None]:
            row = int(part)
        elif part is not None or len(found) > 1:
            some = f" ({short_list(filter(None, names))})" * any(names)
            raise InputError(
                f"{found[0].name}: the example holds {len(found):,} recordings{some}. Give one "
                "file as --like, and any recording or row within it as --part."
            )
        example = cls(found[0], row, start, end)
        if example.is_stretch:
            in_time(encoder.modality, "A search with --start or --end")
            example._check_times()
        return example

    @property
    def is_stretch(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def span(self) -> tuple[float, float]:
        whole = self.recording.seconds
        return self.start or 0.0, whole if self.end is None else min(self.end, whole)

    @property
    def seconds(self) -> float:
        return self.span[1] - self.span[0]

    def rows(self, encoder: Encoder) -> Any:
        """Return the mean frame of each of its items."""
        if self.is_stretch:
            frames, first, count = self.frames(encoder)
            return frames[first : first + count].mean(0, keepdims=True)
        parts = pool_rows(self._blocks(encoder), [self.recording], Unit(), encoder.modality)
        if not (rows := [x.values[:, : encoder.width] for x in parts]) or not stack(rows).shape[0]:
            raise InputError(f"{self.recording.name}: the example is empty. Give another.")
        if self.row is None:
            return stack(rows)
        if self.row >= (count := stack(rows).shape[0]):
            raise InputError(f"{self.recording.name}: has {count:,} rows. Count --part from 0.")
        return stack(rows)[[self.row]]

    def frames(self, encoder: Encoder) -> tuple[Floats, int, int]:
        """Return its frames with some context, the first of its own, and how many those are."""
        frame = in_time(encoder.modality, "A search of windows").frame_seconds
        first, stop = frame_ranges(np.array([self.span]), frame)[0].tolist()
        if (count := max(1, stop - first)) * encoder.width > MAX_NUMBERS:
            raise InputError(
                f"{self.recording.name}: the example is too long to slide along recordings. "
                "Choose a part with --start and --end, or add --per item."
            )
        low, high, parts = first - count, first + 2 * count, list[Block]()
        # An unfinished pass would leave nothing in the cache.
        is_cached = not FeatureStore(encoder, [self.recording], Skips(True)).lacking()
        for block in self._blocks(encoder):
            if block.first < high and block.first + len(block.values) > low:
                parts.append(block)
            elif block.first >= high and is_cached:
                break
        numbers = np.concatenate([[], *(x.first + np.arange(len(x.values)) for x in parts)])
        near = (numbers >= low) & (numbers < high)
        before, inside = numbers[near].searchsorted([first, first + count]).tolist()
        if before == inside and (stop > first or not before):
            raise InputError(f"{self.recording.title}: has a gap there. Change --start and --end.")
        before = min(before, inside - 1)  # Less than a frame, at the very end.
        return np.concatenate([x.values for x in parts])[near], before, inside - before

    def _blocks(self, encoder: Encoder) -> Iterator[Block]:
        return FeatureStore(encoder, [self.recording], Skips(True)).blocks([0], "Embedding")

    def _check_times(self) -> None:
        title, whole = self.recording.title, self.recording.seconds
        if (self.start or 0) >= whole:
            raise InputError(f"{title}: ends at {whole:.6g} s, before --start. Give seconds.")
        if self.seconds <= 0:
            raise InputError("The example must end after it starts. Correct --start or --end.")
        if (self.end or 0) > 1.01 * whole:
            warn(f"{title}: ends at {whole:.6g} s, and so does the example.")
