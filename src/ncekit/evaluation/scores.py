"""What a probe found, as it stands in a model's metrics."""

from dataclasses import dataclass
from typing import Literal

from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.maps import Map
from ncekit.settings.cpc import Features
from ncekit.settings.units import Per

TRAINED, UNTRAINED, CLASSIC = "trained", "untrained", "classic"


@dataclass(frozen=True)
class Question:
    target: str
    per: Per
    features: Features
    group: str | None


@dataclass(frozen=True)
class Curve:
    labels: list[int]
    """Rows of the table to train on: for each class, or in all for a regression."""
    values: dict[str, list[float]]


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: list[list[int]]
    """A row for each true class, and a column for each predicted one."""

    def mistakes(self, most: int = 5) -> list[tuple[str, str, int]]:
        """(true class, predicted class, count), the commonest first."""
        cells = [
            (true, said, count)
            for true, row in zip(self.classes, self.counts, strict=True)
            for said, count in zip(self.classes, row, strict=True)
            if count and said != true
        ]
        return sorted(cells, key=lambda cell: -cell[2])[:most]


@dataclass(frozen=True)
class ProbeScores:
    question: Question
    metric: Literal["accuracy", "r2"]
    names: dict[str, str]
    """What to call each set of features."""
    scores: dict[str, Estimate]
    """For the trained network and each baseline."""
    leads: dict[str, Estimate]
    """The trained network's score less each baseline's, on the same test rows."""
    helped: Literal["yes", "no", "unclear"]
    summary: str
    split: str
    labels: int
    tested: int
    balanced_accuracy: float | None
    confusion: Confusion | None
    curve: Curve
    map: Map | None

    def show(self, value: float) -> str:
        return f"{value:.1%}" if self.metric == "accuracy" else f"{value:.3f}"

    def show_lead(self, name: str) -> str:
        if (lead := self.leads.get(name)) is None:
            return ""
        half = lead.high - lead.value
        if self.metric == "accuracy":
            return f"{100 * lead.value:+.1f} ± {100 * half:.1f} points"
        return f"{lead.value:+.3f} ± {half:.3f}"

    def describe(self) -> str:
        tested = f"{self.tested:,} {self.question.per}s tested, with {self.split}"
        balanced = self.balanced_accuracy
        more = "" if balanced is None else f" Balanced accuracy: {balanced:.1%}."
        return f"{self.labels:,} labels; {tested}.{more}"
