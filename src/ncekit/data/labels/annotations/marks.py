"""What the reader of each kind of annotation file returns."""

import math
from dataclasses import dataclass, field

Band = tuple[float, float]
"""The lowest and the highest frequency, in Hz."""


@dataclass(frozen=True)
class Mark:
    """One labelled time span of a recording, in seconds, with its frequency band in Hz."""

    line: int
    start: float
    end: float
    label: str
    low: float = math.nan
    high: float = math.nan
    recording: str = ""
    """The sound file as the annotation names it, or "" if the annotation's own name does."""
    group: str = ""
    split: str = ""


@dataclass(frozen=True)
class Annotation:
    """The contents of one annotation file."""

    marks: list[Mark]
    checked: list[str] = field(default_factory=list)
    """The recordings that it says hold nothing, named as in `Mark.recording`."""
    notes: list[str] = field(default_factory=list)
    """What was passed over or assumed, one entry each time. Equal ones are reported together."""

    @property
    def recordings(self) -> list[str]:
        """Every recording that the file names, whether or not it has marks."""
        return sorted({*self.checked, *(mark.recording for mark in self.marks)})


def quoted(label: str) -> str:
    """Quote a label that begins with a quote, which would be read back as a spreadsheet's."""
    return '"' + label.replace('"', '""') + '"' if label.startswith('"') else label
