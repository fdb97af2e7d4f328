"""What a probe asks of each encoder, and how it chooses the one to keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ncekit.data.recordings import Recording, Skips
from ncekit.encoders.base import Encoder
from ncekit.evaluation.intervals import Array, Estimate
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.scores import Choice, ProbeScores
from ncekit.evaluation.splits import Examples
from ncekit.labelling.head import Head
from ncekit.progress import progress

Trial = TypeVar("Trial")


@dataclass(frozen=True)
class Candidate:
    """An encoder in a probe."""

    encoder: Encoder
    title: str
    recordings: list[Recording]
    """The labelled ones, as its own modality reads them."""
    given: Fit | None
    """The user's estimator."""


@dataclass(frozen=True)
class Evidence:
    """The labelled examples as the kept classifier sees them."""

    examples: Examples
    recordings: list[Recording]
    """Those that `examples.source` counts."""
    features: Any
    """(examples, width), dense or sparse."""
    held_out: Array
    """(examples, classes): probabilities from fits that didn't see the example, or else NaN."""


class Task(Protocol[Trial]):
    """Classification or detection, on one split of the labels that all candidates share."""

    @property
    def folds(self) -> int: ...

    def run(self, candidate: Candidate) -> Trial:
        """Compute the candidate's features, and test them on every fold."""

    def compare(self, trials: Mapping[str, Trial], titles: dict[str, str]) -> ProbeScores: ...

    def validate(self, trials: Mapping[str, Trial], fold: int) -> dict[str, float] | None:
        """Score each candidate within one fold's training rows. None if those are too few."""

    def combined(self, chosen: list[Trial]) -> Estimate:
        """Score the predictions that come from the trial chosen for each fold."""

    def fit(self, trial: Trial, calibrate: bool) -> tuple[Head, Any, Evidence | None]:
        """Fit the head and the estimator on all the labels."""


class SkippedError(Exception):
    """A recording turned out to be unreadable, so the probe must start again without it."""

    @classmethod
    def check(cls, recordings: list[Recording], skips: Skips) -> None:
        if any(recording.name in skips.causes for recording in recordings):
            raise cls


def choose_best(task: Task[Trial], trials: Mapping[str, Trial], scores: ProbeScores) -> Choice:
    """Choose within each fold's training rows, so that its test rows score the choosing too.

    A tie goes to the earlier candidate, as does a choice with too few labels to validate.
    """
    if len(trials) == 1:
        return Choice(scores.first, scores.scores[scores.first], validated=True)
    chosen = []
    with progress("Choosing") as update:
        for fold in range(task.folds):
            if (values := task.validate(trials, fold)) is None:
                return Choice(scores.first, scores.scores[scores.first], validated=False)
            chosen.append(max(values, key=values.__getitem__))
            update((fold + 1) / task.folds)
    # After cross-validation, every row is a training row of the classifier.
    kept = chosen[0] if task.folds == 1 else scores.best
    return Choice(kept, task.combined([trials[name] for name in chosen]), validated=True)
