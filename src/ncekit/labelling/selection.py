"""Trying sources on some labels, and fitting a classifier on the one that is kept."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from ncekit import catalogue
from ncekit.cpc.settings import Features
from ncekit.data.dataset import Dataset
from ncekit.data.labels.groups import Grouping, find_groupings
from ncekit.data.labels.reading import Labels
from ncekit.data.labels.table import LabelRequest
from ncekit.data.units import Keep, PerPrediction, Unit
from ncekit.errors import InputError
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.scores import Choice, ProbeScores, Question
from ncekit.evaluation.splits import units_of
from ncekit.evaluation.usage import Usage
from ncekit.labelling.candidates import Sources
from ncekit.labelling.classification import Classification
from ncekit.labelling.familiarity import Familiarity
from ncekit.labelling.predictor import Predictor
from ncekit.labelling.task import HIGHEST, PROVEN, Candidate, Evidence, SkippedError, Task, choose

MakeTask = Callable[[Labels, str | None], Task[Any]]
"""From labels, and the name of the column that gave their groups."""


def strictest_task(
    make: MakeTask, labels: Labels, request: LabelRequest, candidates: Collection[Candidate]
) -> tuple[Task[Any], str]:
    """Hold out by the column that gives the lowest score, of those that group the rows.

    Returns the task, and a sentence on whom its score holds for, if a column bears on that.
    """
    if request.group or request.no_group:
        return make(labels, request.group), ""
    groupings = find_groupings(labels, request.target)
    if (test := labels.test) is not None and test.any() and not test.all():
        shared = (x for x in groupings if x.is_named and {*x.groups[test]} & {*x.groups[~test]})
        return make(labels, None), _for_known(
            next(shared, None), "the split has some on both sides"
        )

    tasks = {}
    for grouping in (x for x in groupings if x.is_testable):
        grouped = replace(labels, group=grouping.groups)
        with suppress(InputError):  # Copies or long recordings may leave too few groups.
            tasks[grouping.column] = make(grouped, grouping.column)
    untested = next((x for x in groupings if x.is_named and x.column not in tasks), None)
    caveat = _for_known(untested, "holding one out would lose its class")
    if not tasks:
        return make(labels, None), caveat
    column = next(iter(tasks))
    if len(tasks) > 1:
        column = min(tasks, key=lambda name: tasks[name].leniency(candidates))
    others = f", the strictest of {', '.join(tasks)}" * (len(tasks) > 1)
    said = (
        f"Each {column} was held out whole{others}, so the score is for a new {column}. "
        "For the score on those that you labelled, add --no-group."
    )
    return tasks[column], f"{said} {caveat}".strip()


def _for_known(grouping: Grouping | None, cause: str) -> str:
    if grouping is None:
        return ""
    return f"The score isn't for a new {grouping.column}, since {cause}."


@dataclass(frozen=True)
class Selection:
    """What trying the sources came to."""

    scores: ProbeScores | None
    """None if nothing could be held out."""
    values: dict[str, float]
    """Each source's held-out score, under the name that the user gave it."""
    summary: str
    predictor: Predictor
    """Fitted on every labelled row. Its encoder's metrics hold the scores."""
    kept: str
    """The name of the predictor's source."""
    usage: Usage
    labels: Labels
    evidence: Evidence | None
    """Given for a calibrated classifier of items, windows or frames."""

    def flagging(self) -> Predictor:
        """Return the predictor, able to flag unfamiliar items if there is evidence to tell by."""
        if (evidence := self.evidence) is None:
            return self.predictor
        examples = evidence.examples
        units = units_of(examples.recording, examples.group)
        deviations = evidence.features.shape[1] - self.predictor.encoder.width
        familiar = Familiarity.fit(evidence.features, examples.values, units, deviations)
        return replace(self.predictor.as_stored(), familiar=familiar)


def select(
    sources: Sources,
    labels: Labels,
    request: LabelRequest,
    unit: Unit,
    *,
    keep: Keep | Literal["proven"] = "proven",
    features: Features = "c",
    given: Fit | None = None,
    threshold: float | None = None,
    overlap: float | None = None,
    unlabelled: Dataset | None = None,
    calibrate: bool = False,
    must_score: bool = True,
) -> Selection:
    """Score each source on one split of the labels, choose one, and fit its classifier.

    Args:
        sources: The first is the default.
        unit: With `request.background`, a window.
        keep: With "proven", the first source is left only on evidence.
        given: The user's estimator.
        threshold: For a detector. Default: the best on the held-out marks.
        overlap: The share of their joint span that makes an event a hit on a mark.
        unlabelled: Data that the labels may be propagated through. It may hold the labelled files.
        calibrate: Scale the classifier's probabilities to match its accuracy on held-out rows.
        must_score: Refuse labels of which none can be held out. Otherwise, fit the default.
    """
    per: PerPrediction = "event" if request.background else unit.per
    unlabelled = None if request.background else unlabelled

    def make_task(labels: Labels, group: str | None) -> Task[Any]:
        question = Question(request.target, per, features, group, overlap, threshold)
        if request.background:
            detection: Task[Any] = catalogue.find(catalogue.DETECTION)(
                first, labels, question, unit, skips
            )
            return detection
        return Classification(first, labels, question, unit, skips, must_score)

    skips = labels.dataset.skips
    candidates = sources.candidates(labels.dataset, features, given, unlabelled)
    first = next(iter(candidates.values()))
    while True:
        labels = labels.readable()
        with suppress(SkippedError):
            task, scope = strictest_task(make_task, labels, request, candidates.values())
            if not task.folds:
                candidates = {next(iter(candidates)): first}
            trials = {name: task.best(x) for name, x in candidates.items()}
            break
    rule = PROVEN if keep == "proven" else HIGHEST
    chosen = choose(task, [*trials.values()][: 1 if keep == "first" else None], rule)
    kept = next(name for name, trial in trials.items() if trial.kept is chosen.kept)
    part, title = chosen.kept.part, candidates[kept].title
    layer = part.name or None
    predictor, evidence = task.fit(chosen.kept, calibrate)
    head = predictor.head
    method = head.method(getattr(part.encoder.modality, "frame_seconds", 1))
    usage = Usage(layer, task.propagation(chosen.kept), trials[kept].validated, method)

    if task.folds:
        scores = task.compare(trials, {name: x.title for name, x in candidates.items()})
        tested = task.score(chosen)
        # With one source, all that there was to choose is in `usage`.
        validated = chosen.validated or len(trials) == 1
        choice = Choice(kept, tested.score, validated, tested.confusion, tested.detection)
        scores = replace(scores, gallery=tested.gallery, scope=scope)
        scores = scores.concluded(None if keep == "first" else choice, usage)
        summary = scores.summary
    else:
        scores = None
        summary = (
            "No label can be held out, so there is no score, and the confidences are a guess. "
            f"The classifier has the {title}. {usage.describe()}"
        ).strip()

    about = part.encoder.metrics.about | {"Predicts": f"{head.describe()}, from the {title}"}
    metrics = replace(part.encoder.metrics, about=about, probes=[scores] if scores else [])
    predictor = replace(predictor, encoder=replace(part.encoder, metrics=metrics))
    name = sources.name if kept == next(iter(trials)) else candidates[kept].name
    values = {candidates[key].name: x.value for key, x in scores.scores.items()} if scores else {}
    return Selection(scores, values, summary, predictor, name, usage, labels, evidence)
