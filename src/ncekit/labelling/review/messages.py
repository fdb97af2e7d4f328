"""What the page and the server say to each other, as JSON."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ncekit.outputs.report.previews import View

Number = Annotated[int, Meta(ge=0)]
Name = Annotated[str, Meta(max_length=200)]


class Queue(Struct, frozen=True):
    kind: Literal["suggested", "predicted", "mistakes", "similar", "random"] = "suggested"
    label: str = ""
    """The class whose predictions are wanted."""
    least_sure: bool = False
    anchor: int = 0
    """The item that others are to be like."""


class Ask(Struct, kw_only=True):
    """Every request that changes something ends with an item: `show`, or else the queue's next."""

    queue: Queue = Queue()
    show: Number | None = None


class Decide(Ask):
    item: Number
    label: Name
    seen: str = ""
    """The label that the item had when it was shown."""
    span: tuple[float, float] | None = None
    """In seconds, if the edges were moved."""


class Skip(Ask):
    item: Number


class Undo(Ask):
    decisions: list[Number] = []
    item: Number | None = None
    """To be offered again."""


class NameClass(Ask):
    name: Name
    old: str | None = None
    """The class to rename. Without one, a class is added."""


class Save(Struct):
    overwrite: bool = False


class Mark(Struct):
    label: str
    start: float
    end: float


class Item(Struct, kw_only=True):
    number: int
    title: str
    label: str
    guess: str = ""
    confidence: float | None = None
    span: tuple[float, float] | None = None
    view: View | None = None
    marks: list[Mark] = []
    """The other labels in view."""
    error: str = ""
    """Why it can't be shown."""


class Class(Struct):
    name: str
    labels: int
    predicted: int
    """The items without a label that are taken to be of this class."""


class Score(Struct):
    value: float
    low: float
    high: float
    labels: int
    is_fair: bool


class Summary(Struct, kw_only=True):
    table: str
    output: str
    source: str
    noun: str
    """What an item is called."""
    items: int
    labels: int
    sampled: int
    """The labels that were drawn at random."""
    enough_sampled: int
    skipped: int
    mistakes: int
    classes: list[Class]
    score: Score | None
    is_training: bool
    training_seconds: float
    restored: list[int]
    """The decisions that were put back after another program's save."""
    problem: str


class Reply(Struct):
    summary: Summary
    item: Item | None
    decision: int | None = None
    label: str = ""
    """As it was written, or the class that was named."""


class Saved(Struct):
    """Without a summary, nothing was saved, since the folder holds a model."""

    summary: str = ""
