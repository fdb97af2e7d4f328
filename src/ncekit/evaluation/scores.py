"""What a probe found, as it stands in a model's metrics."""

from dataclasses import asdict, astuple, dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal, Self

from ncekit.cpc.settings import Features
from ncekit.data.units import PerPrediction
from ncekit.evaluation.detection import Detection, Exhibit
from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.maps import Map
from ncekit.evaluation.usage import Usage
from ncekit.outputs.metrics import Metrics, duration
from ncekit.outputs.run import Run
from ncekit.outputs.verdict import Verdict

TRAINED, UNTRAINED, CLASSIC = "trained", "untrained", "classic"


@dataclass(frozen=True)
class Question:
    target: str
    per: PerPrediction
    features: Features
    group: str | None
    overlap: float | None = None
    """The share of their joint span that makes an event a hit on a mark, if the user gave one."""
    threshold: float | None = None
    """The user's, for a detector to keep."""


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
class Choice:
    """What `--keep best` chose."""

    kept: str
    score: Estimate
    """The held-out score of choosing within the training rows and then fitting."""
    validated: bool
    """False if the labels were too few to choose by."""
    confusion: Confusion | None = None
    """Of the same held-out predictions as `score`."""
    detection: Detection | None = None
    """Of the kept detector."""


@dataclass(frozen=True)
class ProbeScores:
    question: Question
    metric: Literal["accuracy", "r2", "average_precision"]
    names: dict[str, str]
    """What to call each set of features."""
    scores: dict[str, Estimate]
    """For the first source, and then for each baseline and each compared source."""
    leads: dict[str, Estimate]
    """The first source's score less each other's, on the same test rows."""
    helped: Literal["yes", "no", "unclear"]
    summary: str
    split: str
    labels: int
    tested: int
    balanced_accuracy: float | None = None
    confusion: Confusion | None = None
    curve: Curve | None = None
    map: Map | None = None
    detection: Detection | None = None
    choice: Choice | None = None
    usage: Usage | None = None
    gallery: list[Exhibit] = field(default_factory=list)
    """Of the kept detector."""
    scope: str = ""
    """Whom the score holds for, if a column that the user didn't name groups the rows."""

    @property
    def first(self) -> str:
        return next(iter(self.scores))

    @property
    def kept_detection(self) -> Detection | None:
        return (self.choice and self.choice.detection) or self.detection

    @property
    def best(self) -> str:
        return max(self.scores, key=lambda name: self.scores[name].value)

    @property
    def lead_title(self) -> str:
        """The heading of `leads`."""
        if not self.leads:
            return ""
        is_training = {*self.leads} == {UNTRAINED, CLASSIC}
        return "gain from training" if is_training else "lead of the first"

    @property
    def keeping(self) -> str:
        """Say which features the classifier has, unless they are plainly the first and the best."""
        first, best, choice = self.names[self.first], self.names[self.best], self.choice
        if choice is None:
            return (
                ""
                if self.best == self.first
                else (
                    f"The {best} scored highest, but the classifier keeps the {first}. "
                    "To let the labels choose, add --keep best."
                )
            )
        if not choice.validated:
            return f"There are too few labels to choose by, so the classifier keeps the {first}."
        value, low, high = map(self.show, astuple(choice.score))
        return (
            f"The classifier keeps the {self.names[choice.kept]}. With the choice made on training "
            f"rows alone, the held-out {self.title} is {value} ({low} to {high})."
        )

    def shareable(self) -> "ProbeScores":
        """Return the scores with no excerpt, no file's name and no item's measurement."""
        choice, is_measured = self.choice, self.metric == "r2"
        return replace(
            self,
            gallery=[],
            map=None if is_measured else self.map,
            detection=self.detection and self.detection.shareable(),
            choice=choice
            and replace(choice, detection=choice.detection and choice.detection.shareable()),
        )

    def concluded(self, choice: Choice | None, usage: Usage) -> "ProbeScores":
        """Return the scores with what was kept in the summary."""
        done = replace(self, choice=choice, usage=usage)
        sentences = self.summary, self.scope, done.keeping, usage.describe()
        return replace(done, summary=" ".join(filter(None, sentences)))

    @property
    def title(self) -> str:
        return "R²" if self.metric == "r2" else self.metric.replace("_", " ")

    def show(self, value: float) -> str:
        return f"{value:.1%}" if self.metric == "accuracy" else f"{value:.3f}"

    def show_lead(self, name: str) -> str:
        if (lead := self.leads.get(name)) is None:
            return ""
        if self.detection:
            return f"{lead.value:+.3f} ({lead.low:+.3f} to {lead.high:+.3f})"
        half = lead.high - lead.value
        if self.metric == "accuracy":
            return f"{100 * lead.value:+.1f} ± {100 * half:.1f} points"
        return f"{lead.value:+.3f} ± {half:.3f}"

    def describe(self) -> str:
        if self.detection:
            time = duration(3600 * self.detection.hours)
            return f"{self.labels:,} marks; {self.tested:,} sought in {time}, with {self.split}."
        tested = f"{self.tested:,} {self.question.per}s tested, with {self.split}"
        balanced = self.balanced_accuracy
        more = "" if balanced is None else f" Balanced accuracy: {balanced:.1%}."
        return f"{self.labels:,} labels; {tested}.{more}"


@dataclass
class Probed(Metrics):
    """The metrics of a model that can be probed."""

    probes: list[ProbeScores] = field(default_factory=list, kw_only=True)

    def add(self, probe: ProbeScores) -> None:
        """Keep `probe` beside the earlier ones. It replaces only an exact repeat.

        Only the latest keeps its gallery, which is large.
        """
        same = attrgetter("question", "labels", "scores", "choice")
        earlier = [replace(x, gallery=[]) for x in self.probes if same(x) != same(probe)]
        self.probes = [*earlier, probe]

    def shareable(self) -> Self:
        return replace(super().shareable(), probes=[probe.shareable() for probe in self.probes])

    def findings(self) -> list[tuple[str, str]]:
        def line(probe: ProbeScores) -> str:
            scores = ", ".join(f"{name} {probe.show(x.value)}" for name, x in probe.scores.items())
            return f"{probe.question.target} by {probe.question.per}: {scores}"

        return [("Probe", line(probe)) for probe in self.probes]

    def details(self) -> dict[str, Any]:
        probes = [
            asdict(probe.question)
            | {"metric": probe.metric, "value": probe.scores[probe.first].value}
            for probe in self.probes
        ]
        return {"probes": probes}


@dataclass
class ClassicMetrics(Probed):
    """The metrics of features that need no training."""

    PAGE = "classic.html"

    @classmethod
    def of(cls, title: str, about: dict[str, str]) -> Self:
        summary = "These features need no training."
        advice = "A probe says how well they serve some labels."
        return cls(
            {"Model": title} | about, Run(), "", Verdict("untrained", summary, advice, []), []
        )

    def facts(self) -> dict[str, str]:
        return self.about
