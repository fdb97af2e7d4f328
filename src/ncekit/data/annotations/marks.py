"""What the reader of each kind of annotation file returns."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Mark:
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
    marks: list[Mark]
    checked: list[str] = field(default_factory=list)
    """The recordings that it says hold nothing, named as in `Mark.recording`."""
    notes: list[str] = field(default_factory=list)
    """What was passed over or assumed, one entry each time. Equal ones are reported together."""

    @property
    def recordings(self) -> list[str]:
        return sorted({*self.checked, *(mark.recording for mark in self.marks)})


def quoted(label: str) -> str:
    """A label's own opening quote must not be read back as a spreadsheet's."""
    return '"' + label.replace('"', '""') + '"' if label.startswith('"') else label
