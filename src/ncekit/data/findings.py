"""What an inspection finds."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FileFindings:
    path: str
    kind: str
    """"audio", "series", "image", "text" or "labels"."""
    rows: int | None = None
    """Of a table, or the lines of a text, or the images in a file."""
    seconds: float | None = None
    rate: float | None = None
    """Samples or rows a second."""
    recordings: int | None = None
    gaps: int | None = None
    start: str | None = None
    """When a log with dates begins."""


@dataclass(frozen=True)
class ColumnFindings:
    """How the columns of series are read."""

    time: list[str]
    recording: list[str]
    channels: list[str]
    ignored: dict[str, str]
    """Each with the reason."""


@dataclass(frozen=True)
class LabelFindings:
    target: str
    rows: int
    classes: dict[str, int] | None
    """Each with its number of labels, the commonest first. None for a continuous target."""
    range: tuple[float, float] | None
    """Of a continuous target."""
    unlabelled: int | None
    """How many of the data's files have no label."""


@dataclass
class Inspection:
    kind: str
    """The kind of data that `fit cpc` would take."""
    files: list[FileFindings] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The files that can't be read."""
    causes: dict[str, str] = field(default_factory=dict)
    """For each of those, why not."""
    others: list[str] = field(default_factory=list)
    """Files of no kind that ncekit reads."""
    copies: dict[str, str] = field(default_factory=dict)
    """Each recording or image that repeats an earlier one, with that one."""
    columns: ColumnFindings | None = None
    labels: list[LabelFindings] = field(default_factory=list)
    """One for each target."""
