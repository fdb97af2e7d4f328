"""`Evaluation`: what some labels showed of each source, as it stands in a model's metrics."""

from dataclasses import asdict, astuple, dataclass, field, replace
from operator import attrgetter
from statistics import fmean
from typing import Any, Literal, Self

from ncekit.data.units import Keep, PerPrediction
from ncekit.evaluation.detection import Detection, Exhibit
from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.maps import Map
from ncekit.outputs.drawing import LinePlot, colours_of
from ncekit.outputs.metrics import Metrics, duration
from ncekit.outputs.verdict import Run, Verdict
from ncekit.settings import Features

TRAINED, UNTRAINED, CLASSIC = "trained", "untrained", "classic"
NOTABLE = 0.05
"""The share of unlabelled rows from which it is said that no label reached them."""
Helped = Literal["yes", "no", "unclear"]


@dataclass(frozen=True)
class Question:
    """What the labels are to predict, and how that is tested."""

    target: str
    per: PerPrediction
    features: Features
    group: str | None
    overlap: float | None = None
    """The share of their joint span that makes an event a hit on a mark, if the user gave one."""
    threshold: float | None = None
    """The user's, for a detector to keep."""
    keep: Keep = "first"
    """Whether the labels choose the classifier's source."""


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
                f"No label clearly reached {self.unreached:,} of them, which may be of a class "
                "that has no label."
            )
        if self.transductive:
            sentences.append(
                "The test items are among them, without their labels, so a score with propagation "
                "is for this data, and new data may score lower."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class Evaluation:
    """How each source did on the held-out labels, and how the classifier that was kept did.

    If no label could be held out, it has no scores.
    """

    question: Question
    metric: Literal["accuracy", "r2", "average_precision", "mean_average_precision"]
    names: dict[str, str]
    """What to call each source."""
    kept: str
    """The classifier's source."""
    labels: int

    # The test.
    tested: int = 0
    split: str = ""
    scope: str = ""
    """Whom the score holds for, if a column that the user didn't name groups the rows."""

    # The sources.
    scores: dict[str, Estimate] = field(default_factory=dict)
    """For the first source, and then for each baseline and each compared source."""
    leads: dict[str, Estimate] = field(default_factory=dict)
    """The first source's score less each other's, on the same test rows."""
    curve: Curve | None = None
    map: Map | None = None
    helped: Helped = "unclear"
    summary: str = ""

    # The classifier.
    score: Estimate | None = None
    """That of choosing a source within the training rows, and then fitting."""
    confusion: Confusion | None = None
    detection: Detection | None = None
    gallery: list[Exhibit] = field(default_factory=list)
    layer: str | None = None
    """The name of the kept part, if the source has several."""
    propagation: Propagation | None = None
    method: str = ""
    """How a detector reads the features, in words."""
    validated: bool = True
    """False if the labels were too few to choose by, so that it has the defaults."""
    prevalence: float = 0.0
    """With several classes an item: the mean share of the tested items that a class has."""

    @property
    def first(self) -> str:
        return next(iter(self.names))

    @property
    def title(self) -> str:
        return "R²" if self.metric == "r2" else self.metric.replace("_", " ")

    @property
    def lead_title(self) -> str:
        """The heading of `leads`."""
        if not self.leads:
            return ""
        is_training = {*self.leads} == {UNTRAINED, CLASSIC}
        return "gain from training" if is_training else "lead of the first"

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes that were tested."""
        if self.confusion is None:
            return None
        rows = enumerate(self.confusion.counts)
        return fmean(row[number] / sum(row) for number, row in rows if any(row))

    @property
    def chance(self) -> float:
        """The score of always giving the same answer."""
        if self.confusion is None:
            return self.prevalence
        return max(map(sum, self.confusion.counts)) / self.tested

    @property
    def keeping(self) -> str:
        """Say which features the classifier has, unless they are plainly the first and the best."""
        kept = self.names[self.kept]
        if self.score is None:
            return (
                "No label can be held out, so there is no score, and the confidences are a guess. "
                f"The classifier has the {kept}."
            )
        if self.question.keep == "first":
            if (best := max(self.scores, key=lambda x: self.scores[x].value)) == self.kept:
                return ""
            return (
                f"The {self.names[best]} scored highest, but the classifier keeps the {kept}. "
                "To let the labels choose, add --keep best."
            )
        if self.leads and not self.validated:
            return f"There are too few labels to choose by, so the classifier keeps the {kept}."
        value, low, high = map(self.show, astuple(self.score))
        return (
            f"The classifier keeps the {kept}. With the choice made on training rows alone, the "
            f"held-out {self.title} is {value} ({low} to {high})."
        )

    @property
    def usage(self) -> str:
        """Say how the classifier uses its source and the unlabelled data."""
        sentences = [
            f"The classifier uses {self.layer}." if self.layer else "",
            self.method,
            self.propagation.describe() if self.propagation else "",
        ]
        if any(sentences) and not self.validated:
            sentences.append(
                "These are the defaults, which couldn't be checked with so few labels."
            )
        return " ".join(filter(None, sentences))

    def concluded(self, failure: str = "") -> Self:
        """Say whether training helped, and how the first source stands against the others.

        Only its two baselines decide if it helped. A `failure` is said in place of all that.
        """
        first, is_trained = self.names[self.first], UNTRAINED in self.leads
        baselines = (UNTRAINED, CLASSIC) if is_trained else ()
        helped, summary = self._training_gain() if is_trained else (self.helped, "")
        if failure:
            return replace(self, helped="no" if helped == "no" else "unclear", summary=failure)
        if not self.leads:
            summary = f"These are the {first}, with no training. A fitted model may do better."
        others = self._standing([name for name in self.leads if name not in baselines])
        verbs = "did worse than", "did better than", "did about as well as"
        more = (f"T{x[1:]} {verb} the {first}." for x, verb in zip(others, verbs, strict=True) if x)
        return replace(self, helped=helped, summary=" ".join([summary, *more]).strip())

    def summarised(self) -> Self:
        """Add what was kept to the summary."""
        sentences = self.summary, self.scope, self.keeping, self.usage
        return replace(self, summary=" ".join(filter(None, sentences)))

    def shareable(self) -> Self:
        """Return it with no excerpt, no file's name and no item's measurement."""
        return replace(
            self,
            gallery=[],
            map=None if self.metric == "r2" else self.map,
            detection=self.detection and self.detection.shareable(),
        )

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

    def _training_gain(self) -> tuple[Helped, str]:
        beaten, better, level = self._standing([UNTRAINED, CLASSIC])
        if better:
            return "no", (
                f"Training didn't help here: {better} did better. "
                "Train for longer, or on more recordings like these."
            )
        if level:
            start = f"The trained features beat {beaten}, but" if beaten else "No clear gain:"
            return "unclear", (
                f"{start} {level} did about as well. More test labels would show a small gain."
            )
        return "yes", f"Training helped: the trained features beat {beaten}."

    def _standing(self, sources: list[str]) -> list[str]:
        """Name those that the first clearly beat, those that clearly beat it, and the rest."""
        groups: list[list[str]] = [[], [], []]
        for name in sources:
            lead = self.leads[name]
            groups[0 if lead.low > 0 else 1 if lead.high < 0 else 2].append(
                f"the {self.names[name]}"
            )
        return [" and ".join(group) for group in groups]

    def curve_plot(self) -> LinePlot:
        """Lay out each kind of features' score against the number of labels."""
        assert self.curve
        colours, form = colours_of(self.scores), ".0%" if self.metric == "accuracy" else "g"
        lines = [
            (name, colours[name], [min(max(-1, y), 1) for y in x])
            for name, x in self.curve.values.items()
        ]
        return LinePlot.of(self.curve.labels, lines, form)


@dataclass
class Probed(Metrics):
    """The metrics of a model that can be probed."""

    probes: list[Evaluation] = field(default_factory=list, kw_only=True)

    def add(self, probe: Evaluation) -> None:
        """Keep `probe` beside the earlier ones. It replaces only an exact repeat.

        Only the latest keeps its gallery, which is large.
        """
        same = attrgetter("question", "labels", "scores")
        earlier = [replace(x, gallery=[]) for x in self.probes if same(x) != same(probe)]
        self.probes = [*earlier, probe]

    def shareable(self) -> Self:
        return replace(super().shareable(), probes=[probe.shareable() for probe in self.probes])

    def findings(self) -> list[tuple[str, str]]:
        def line(probe: Evaluation) -> str:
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
