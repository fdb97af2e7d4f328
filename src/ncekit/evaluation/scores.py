"""What a probe found, as it stands in a model's metrics."""

import math
from dataclasses import asdict, astuple, dataclass, field, replace
from operator import attrgetter
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from ncekit.evaluation.checks import Verdict
from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.maps import Map
from ncekit.evaluation.metrics import Metrics, duration
from ncekit.settings.cpc import Features
from ncekit.settings.units import PerPrediction
from ncekit.training.record import Run

TRAINED, UNTRAINED, CLASSIC = "trained", "untrained", "classic"
NOTABLE = 0.05
# A page that is made from stored metrics must load nothing from elsewhere.
DATA_URL = "^(data:(image|audio)/|$)"
UNCHECKED = "These are the defaults, which couldn't be checked with so few labels."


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
    """One class's held-out marks and false alarms at the detector's threshold.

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
    """The one with the best F1 for this class alone."""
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
    """How a detector did in the held-out time, at the threshold that did best there."""

    threshold: float
    recall: float
    false_alarms_per_hour: float
    hours: float
    tradeoffs: dict[str, Tradeoff]
    false_alarms: list[Mistake]
    """The likeliest few."""
    misses: list[Mistake]
    classes: dict[str, ClassScores] = field(default_factory=dict)

    def describe(self) -> str:
        alarms = float(f"{self.false_alarms_per_hour:.2g}")
        return (
            f"At a threshold of {self.threshold:g}, it found {self.recall:.0%} of the marks, with "
            f"{alarms:,g} false alarms an hour. That threshold did best on these same marks, so "
            "expect a little less."
        )

    def choices(self) -> list[tuple[float, float, float]]:
        """List a few of the first source's thresholds, each with its recall and false alarms."""
        points = list(zip(*vars(next(iter(self.tradeoffs.values()))).values(), strict=True))
        wanted = (next((x for x in points if x[1] >= r), None) for r in (0.5, 0.8, 0.9, 0.95))
        chosen = dict.fromkeys([*filter(None, wanted), *points[-1:]])
        return [(_rounded_down(x), recall, alarms) for x, recall, alarms in chosen]


def _rounded_down(probability: float) -> float:
    """To two digits of its distance from 0 or 1, so that typing it keeps the same marks."""
    scale = 10 ** (1 - math.floor(math.log10(max(min(probability, 1 - probability), 1e-5))))
    return float(math.floor(probability * scale) / scale)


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
class Propagation:
    """What became of the unlabelled data."""

    outcome: Literal["kept", "not kept", "many labels", "little data", "no classes"]
    """With the last three, propagation wasn't tried."""
    items: int = 0
    """The unlabelled items, windows or frames."""
    used: int = 0
    """Those in the graph: all, or a random sample."""
    transductive: bool = False
    """Whether the test items are among them. Their labels are never used."""
    unreached: int = 0
    """Those in the graph that no label clearly reached."""

    def describe(self) -> str:
        if self.outcome == "no classes":
            return "Only classes can be propagated, so the unlabelled data wasn't used."
        if self.outcome == "many labels":
            return "With so many labels, the unlabelled data would add little, and wasn't used."
        items = f"{self.items:,} unlabelled examples"
        if self.outcome == "little data":
            return f"The {items} are too few to propagate labels through."
        items = f"a random {self.used:,} of the {items}" if self.used < self.items else items
        sentences = [
            f"Labels were propagated through {items}."
            if self.outcome == "kept"
            else f"Propagating labels through {items} wasn't kept."
        ]
        if self.unreached >= NOTABLE * self.used:
            sentences.append(
                f"No label clearly reached {self.unreached:,} of them, which lie between classes "
                "or are of a class that has no label."
            )
        if self.transductive:
            sentences.append(
                "The test items are among them, without their labels, so a score with propagation "
                "is transductive: it is for this data, and new data may score lower."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class Usage:
    """How the classifier uses its source."""

    layer: str | None
    """The name of the kept part, if the source has several."""
    propagation: Propagation | None
    validated: bool
    """False if the labels were too few to choose these by, so that they are the defaults."""
    head: str = ""
    """How a detector reads the features, in words."""

    def describe(self) -> str:
        sentences = [
            f"The classifier uses {self.layer}." if self.layer else "",
            self.head,
            self.propagation.describe() if self.propagation else "",
            "" if self.validated else UNCHECKED,
        ]
        return " ".join(filter(None, sentences))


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
    source: str = ""
    """Where the labels came from."""
    choice: Choice | None = None
    usage: Usage | None = None
    gallery: list[Exhibit] = field(default_factory=list)
    """Of the kept detector."""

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

    def concluded(self, source: str, choice: Choice | None, usage: Usage) -> "ProbeScores":
        """Return the scores with the labels' name, and with what was kept in the summary."""
        done = replace(self, source=source, choice=choice, usage=usage)
        sentences = self.summary, done.keeping, usage.describe()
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
        same = attrgetter("question", "source", "scores", "choice")
        earlier = [replace(x, gallery=[]) for x in self.probes if same(x) != same(probe)]
        self.probes = [*earlier, probe]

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
