"""What a classifier knows about its labels, and how it pools frames to score each of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from msgspec import Meta

from ncekit.cpc.settings import Features
from ncekit.data.frames import Block
from ncekit.data.readouts import CumulativeMoments, Readout, ReadoutStream, SlidingMoments
from ncekit.data.units import Unit
from ncekit.errors import InputError
from ncekit.evaluation.detection import Tally
from ncekit.outputs.metrics import duration

MAX_NUMBERS = 1 << 24
MAX_STEP, MAX_DEPTH = 201, 7


@dataclass(frozen=True)
class Context:
    """How much a detector's network sees around a frame."""

    step: Annotated[int, Meta(ge=1, le=MAX_STEP)]
    """The frames that it averages into one step. It is odd, so that a step has a middle."""
    depth: Annotated[int, Meta(ge=1, le=MAX_DEPTH)]

    def __post_init__(self) -> None:
        if self.step % 2 == 0:
            raise ValueError("step must be odd")

    @property
    def reach(self) -> int:
        """The steps that it sees to each side."""
        return int(2**self.depth - 1)

    @property
    def lag(self) -> int:
        """The frames that it sees to each side."""
        return self.reach * self.step + self.step // 2


@dataclass(frozen=True)
class Head:
    target: str
    features: Features
    unit: Unit
    classes: list[int | str] | None
    """None for a regression."""
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    """A detector has one. Its first class is the background."""
    tallies: dict[str, Tally] = field(default_factory=dict)
    """How a detector did on each class, which counts are corrected by. Early ones have none."""
    bands: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The usual lowest and highest frequency of each class whose marks had them, in Hz."""
    context: Context | None = None
    """A detector has one if a small network labels its frames. Otherwise it scores windows."""

    def describe(self) -> str:
        if self.threshold is not None:
            names = ", ".join(map(str, (self.classes or [])[1:11]))
            return f"events of {names}, with a probability of {self.threshold:g} or more"
        kind = f"one of {len(self.classes)} classes" if self.classes else "a number"
        each = f"window of {self.unit.window:g} s" if self.unit.window else self.unit.per
        return f"{self.target}, {kind}, for each {each}"

    def method(self, frame_seconds: float) -> str:
        """Say how a detector reads its features."""
        if self.context:
            frame, reach = duration(frame_seconds), duration(self.context.lag * frame_seconds)
            return f"The detector labels each frame of {frame}, from the {reach} on either side."
        window = duration(self.unit.window or 0)
        return "" if self.threshold is None else f"The detector scores windows of {window}."

    def frames(self, frame_seconds: float) -> int:
        """In its window, if it has one."""
        return max(1, round((self.unit.window or 0) / frame_seconds))

    def readout(self, width: int, frame_seconds: float) -> Readout:
        if self.unit.per != "window":
            return Readout(width) if self.unit.per == "frame" else CumulativeMoments(width)
        if (frames := self.frames(frame_seconds)) * width > MAX_NUMBERS:
            raise InputError(
                f"A window of {frames:,} frames is too long to slide. Use --per window."
            )
        return SlidingMoments(width, frames)


def read_out(blocks: Iterable[Block], readout: Readout) -> Iterator[Block]:
    """The same frames, pooled."""
    size = max(readout.PIECE, 2 * readout.state_shape[0])
    for block in blocks:
        if block.fresh:
            reading, first, opening = ReadoutStream(readout), block.first, block.first
        pieces = np.split(block.values, range(size, len(block.values), size))
        for group in range(0, len(pieces), 64):
            own = pieces[group : group + 64]
            last = block.last and own[-1] is pieces[-1]
            rows = np.concatenate([reading.push(x, last and x is own[-1]) for x in own])
            if len(rows):
                yield Block(block.recording, first, rows, first == opening, last)
                first += len(rows)
