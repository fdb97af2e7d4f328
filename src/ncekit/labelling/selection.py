"""Trying sources on some labels, and fitting a classifier on the one that is kept."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ncekit.data.labels import LabelRequest
from ncekit.data.recordings import Skips
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.scores import ProbeScores, Question
from ncekit.labelling.candidates import Sources
from ncekit.labelling.classification import Classification
from ncekit.labelling.detection import Detection
from ncekit.labelling.predictor import Predictor
from ncekit.labelling.task import Evidence, SkippedError, Task, choose_best
from ncekit.modalities.base import Labelled
from ncekit.settings.cpc import Features
from ncekit.settings.units import Keep, PerPrediction, Unit


@dataclass(frozen=True)
class Selection:
    """What trying the sources came to."""

    scores: ProbeScores | None
    """None if nothing could be held out."""
    summary: str
    predictor: Predictor
    """Fitted on every labelled row. Its encoder's metrics hold the scores."""
    kept: str
    """The name of the predictor's source."""
    labelled: Labelled
    evidence: Evidence | None
    """Given for a calibrated classifier of items, windows or frames."""


def select(
    sources: Sources,
    labels: Any,
    request: LabelRequest,
    unit: Unit,
    skips: Skips,
    *,
    keep: Keep = "best",
    features: Features = "c",
    given: Fit | None = None,
    threshold: float | None = None,
    unlabelled: Any = None,
    calibrate: bool = False,
    must_score: bool = True,
) -> Selection:
    """Score each source on one split of the labels, choose one, and fit its classifier.

    Args:
        sources: The first is the default, which is left only on evidence.
        unit: With `request.background`, a window.
        given: The user's estimator.
        threshold: For a detector. Default: the best on the held-out marks.
        unlabelled: Data that the labels may be propagated through. It may hold the labelled files.
        calibrate: Scale the classifier's probabilities to match its accuracy on held-out rows.
        must_score: Refuse labels of which none can be held out. Otherwise, fit the default.
    """
    per: PerPrediction = "event" if request.background else unit.per
    question = Question(request.target, per, features, request.group)
    while True:
        labelled, candidates = sources.read(labels, request, features, given, skips)
        first = next(iter(candidates.values()))
        task: Task[Any] = (
            Detection(first, labelled, question, unit, skips)
            if request.background
            else Classification(first, labelled, question, unit, skips, must_score)
        )
        if not task.folds:
            candidates = {next(iter(candidates)): first}
        with suppress(SkippedError):
            trials = {name: task.run(candidate) for name, candidate in candidates.items()}
            break
    scores, kept = None, next(iter(trials))
    summary = (
        "No label can be held out, so nothing could be checked. "
        f"The classifier has the default, the {first.title}."
    )
    if task.folds:
        scores = task.compare(trials, {name: x.title for name, x in candidates.items()})
        choice = choose_best(task, trials, scores) if keep == "best" else None
        scores = scores.concluded(Path(labelled.labels.table.name).name, choice)
        kept, summary = choice.kept if choice else kept, scores.summary
    head, fitted, evidence = task.fit(trials[kept], calibrate)
    head = head if threshold is None else replace(head, threshold=float(threshold))

    encoder, title = candidates[kept].encoder, candidates[kept].title
    about = encoder.metrics.about | {"Predicts": f"{head.describe()}, from the {title}"}
    metrics = replace(encoder.metrics, about=about, probes=[scores] if scores else [])
    predictor = Predictor(replace(encoder, metrics=metrics), head, fitted)
    name = sources.name if kept == next(iter(trials)) else kept
    return Selection(scores, summary, predictor, name, labelled, evidence)
