"""How a detector did on held-out marks, as it stands in a model's metrics."""

import math
from dataclasses import astuple, dataclass, field, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from ncekit.data.spelling import short_list
from ncekit.outputs.drawing import Axes, chart, colours_of, shortened
from ncekit.outputs.metrics import duration

# A page that is made from stored metrics must load nothing from elsewhere.
DATA_URL = "^(data:(image|audio)/|$)"
WEAK = 0.25


@dataclass(frozen=True)
class Tradeoff:
    """What each of some thresholds gives, from the highest down."""

    thresholds: list[float]
    recall: list[float]
    false_alarms_per_hour: list[float]


@dataclass(frozen=True)
class Mistake:
    place: str
    start: float
    end: float
    label: str


@dataclass(frozen=True)
class Tally:
    """One class's held-out marks and false alarms, from which its `ClassScores` come too.

    Each list has an entry for each independent part of the held-out time, such as a recording.
    """

    marks: list[int]
    hits: list[int]
    false_alarms: list[int]
    hours: list[float]


@dataclass(frozen=True)
class ClassScores:
    """How a detector did on one class. A figure is None if the held-out marks can't give it."""

    marks: int
    """The held-out ones."""
    average_precision: float | None
    threshold: float | None
    """The probability from which the detector reports this class."""
    precision: float | None
    """With each part of the held-out time judged at the threshold that the other parts chose."""
    recall: float | None

    def cells(self) -> list[str]:
        forms = zip(("{:,}", "{:.3f}", "{:g}", "{:.0%}", "{:.0%}"), astuple(self), strict=True)
        return ["–" if value is None else form.format(value) for form, value in forms]


@dataclass(frozen=True)
class Exhibit:
    """A held-out event or a missed mark, as a report shows it."""

    outcome: str
    """"hit", "miss" or "false alarm"."""
    place: str
    start: float
    end: float
    label: str
    probability: float
    box: tuple[float, float]
    """Where it starts and ends, as shares of the picture's width."""
    picture: Annotated[str, Meta(pattern=DATA_URL)]
    sound: Annotated[str, Meta(pattern=DATA_URL)]
    caption: str

    @property
    def where(self) -> str:
        name = "/".join(self.place.replace("\\", "/").split("/")[-2:])
        return f"{name}, {duration(self.end - self.start)} from {self.start:,.3f} s"


@dataclass(frozen=True)
class Detection:
    """How a detector did in the held-out time, over all its classes."""

    threshold: float
    """The lowest of the classes'."""
    recall: float
    false_alarms_per_hour: float
    hours: float
    tradeoffs: dict[str, Tradeoff]
    false_alarms: list[Mistake]
    """The likeliest few."""
    misses: list[Mistake]
    classes: dict[str, ClassScores] = field(default_factory=dict)
    has_class_thresholds: bool = False
    """False for an early detector, which uses `threshold` for all, whatever its `classes` say."""

    def shareable(self) -> "Detection":
        return replace(self, false_alarms=[], misses=[])

    def describe(self) -> str:
        alarms = float(f"{self.false_alarms_per_hour:.2g}")
        found = f"it found {self.recall:.0%} of the marks, with {alarms:,g} false alarms an hour."
        if not self.has_class_thresholds:
            return f"At a threshold of {self.threshold:g}, which it uses for all classes, {found}"
        is_common = all(x.threshold == self.threshold for x in self.classes.values())
        at = f"a threshold of {self.threshold:g}" if is_common else "each class's own threshold"
        return f"At {at}, {found}{self._weak_classes()}"

    def choices(self) -> list[tuple[float, float, float]]:
        """List a few of the first source's thresholds, each with its recall and false alarms."""
        points = list(zip(*vars(next(iter(self.tradeoffs.values()))).values(), strict=True))
        wanted = (next((x for x in points if x[1] >= r), None) for r in (0.5, 0.8, 0.9, 0.95))
        chosen = dict.fromkeys([*filter(None, wanted), *points[-1:]])
        return [(_rounded_down(x), recall, alarms) for x, recall, alarms in chosen]

    @chart
    def tradeoff_chart(self, axes: Axes) -> None:
        """Plot recall against false alarms an hour, and mark where the detector stands."""
        one, colours = 1 / self.hours, colours_of(self.tradeoffs)
        rates = (x for points in self.tradeoffs.values() for x in points.false_alarms_per_hour)
        most = max([10 * one, *rates])
        for name, points in reversed(self.tradeoffs.items()):
            alarms, recall = [0, *points.false_alarms_per_hour, 2 * most], [0, *points.recall]
            axes.step(
                alarms,
                recall + recall[-1:],
                where="post",
                color=colours[name],
                label=shortened(name, 24),
            )
        chosen = self.false_alarms_per_hour, self.recall
        axes.plot(*chosen, "o", color="black", markersize=6, label="the detector", clip_on=False)
        axes.set_xscale("symlog", linthresh=(least := 10 ** np.ceil(np.log10(one))))
        axes.set(xlabel="false alarms an hour", ylabel="marks found")
        axes.set_xticks([0, *least * 10 ** np.arange(np.log10(2 * most / least))])
        axes.set(xlim=(-least / 20, 2 * most), ylim=(0, 1.03))
        axes.xaxis.set_major_formatter("{x:,.9g}")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(loc="lower right")

    def _weak_classes(self) -> str:
        """Name the classes whose failure the overall figures may hide."""
        weak = [n for n, x in self.classes.items() if x.recall is not None and x.recall < WEAK]
        if not weak or len(self.classes) == 1:
            return ""
        return (
            f" It found under {WEAK:.0%} of the marks of {short_list(weak)}, so a low count of "
            "those says little. Mark them in more recordings."
        )


def _rounded_down(probability: float) -> float:
    """To two digits of its distance from 0 or 1, so that typing it keeps the same marks."""
    scale = 10 ** (1 - math.floor(math.log10(max(min(probability, 1 - probability), 1e-5))))
    return float(math.floor(probability * scale) / scale)
