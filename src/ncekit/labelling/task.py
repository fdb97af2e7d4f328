"""What selection asks of a task, and the one rule by which it chooses among options."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ncekit.data.labels.examples import Examples
from ncekit.data.recordings import Recording, Skips
from ncekit.encoders.base import Encoder, Part
from ncekit.evaluation.detection import Detection, Exhibit
from ncekit.evaluation.intervals import Array, Estimate
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.scores import Confusion, ProbeScores, Question
from ncekit.evaluation.usage import Propagation
from ncekit.labelling.predictor import Predictor
from ncekit.progress import progress


@dataclass(frozen=True)
class Candidate:
    """An encoder in a probe."""

    encoder: Encoder
    title: str
    recordings: list[Recording]
    """The labelled ones, as its own modality reads them."""
    given: Fit | None
    """The user's estimator."""
    unlabelled: list[Recording] = field(default_factory=list)
    name: str = ""
    """What results call it: as the user did, with folders that no model may hold."""


@dataclass(frozen=True, eq=False)
class Variant:
    """One way to use a candidate. Each task adds what it needs to fit and test one."""

    part: Part


V = TypeVar("V", bound=Variant)


@dataclass(frozen=True)
class Procedure(Generic[V]):
    """The variant that each fold's training rows chose, and the one for the classifier."""

    folds: Sequence[V]
    kept: V
    validated: bool = True
    """False if there was a choice, and the labels were too few to make it by."""

    def at(self, fold: int | None) -> V:
        return self.kept if fold is None else self.folds[fold]


@dataclass(frozen=True)
class Rule:
    """How options are validated, and what it takes to displace the default."""

    margin: float
    """The lead that is needed, in standard errors."""
    smooth: bool
    """Whether classes are scored by their probabilities, which varies less than accuracy."""
    tested: int = sys.maxsize
    """The rows that are enough to validate on."""
    trained: int = sys.maxsize
    """The most rows that a fit gets."""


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


@dataclass(frozen=True)
class Tested:
    """How a procedure did on the held-out labels."""

    score: Estimate
    confusion: Confusion | None = None
    detection: Detection | None = None
    gallery: list[Exhibit] = field(default_factory=list)


class Task(Protocol[V]):
    """Classification or detection, on one split of the labels that all candidates share."""

    @property
    def question(self) -> Question: ...

    @property
    def folds(self) -> int: ...

    @property
    def least_margin(self) -> float:
        """The standard errors that a lead needs with so many labels, under any rule that asks."""

    def leniency(self, candidates: Collection[Candidate]) -> float:
        """Tell quickly how easy its split is, beside other splits of the same labels."""

    def best(self, candidate: Candidate) -> Procedure[V]:
        """Compute the candidate's features, and choose among the ways to use them."""

    def validate(self, variant: V, fold: int | None, rule: Rule) -> Array | None:
        """Score a variant within one fold's training rows, or within all rows for None.

        Returns the score, and then its value on bootstrap samples that all variants share. Returns
        None if the labels are too few.
        """

    def compare(self, trials: Mapping[str, Procedure[V]], titles: dict[str, str]) -> ProbeScores:
        """Test each procedure, and compare the first with the others."""

    def score(self, procedure: Procedure[V]) -> Tested:
        """Score the predictions that come from the variant chosen for each fold."""

    def fit(self, variant: V, calibrate: bool) -> tuple[Predictor, Evidence | None]:
        """Fit the head and the estimator on all the labels."""

    def propagation(self, variant: V) -> Propagation | None:
        """Tell what became of the unlabelled data, if there was any."""


class SkippedError(Exception):
    """A recording turned out to be unreadable, so the probe must start again without it."""

    @classmethod
    def check(cls, recordings: list[Recording], skips: Skips) -> None:
        if any(recording.name in skips.causes for recording in recordings):
            raise cls


HIGHEST = Rule(margin=0, smooth=False)
"""For `--keep best`: the highest score wins."""
PROVEN = Rule(margin=0.5, smooth=True, tested=1500)
"""Between sources, where the first has been put first for a reason."""
VARIANTS = Rule(margin=1, smooth=True, tested=1500, trained=2000)
"""Between the layers of one source, with and without propagation."""
HEADS = Rule(margin=0.5, smooth=True)
"""Between a detector's heads."""


def choose_variant(task: Task[V], variants: Sequence[V]) -> Procedure[V]:
    return choose(task, [Procedure([x] * task.folds, x) for x in variants], VARIANTS)


def choose(task: Task[V], options: Sequence[Procedure[V]], rule: Rule) -> Procedure[V]:
    """Choose within each fold's training rows, so that its test rows score the choosing too.

    The first option is the default. It wins a tie, and wherever the labels are too few to validate.
    """
    default = options[0]
    if len(options) == 1:
        return default
    # After cross-validation, every row is a training row of the classifier.
    decisions = [0] if task.folds == 1 else [*range(task.folds), None]
    chosen: list[V] = []
    margin = rule.margin and max(rule.margin, task.least_margin)
    with progress("Choosing") as update:
        for fold in decisions:
            variants, scores = [option.at(fold) for option in options], []
            for variant in variants:
                if (score := task.validate(variant, fold, rule)) is None:
                    return Procedure(default.folds, default.kept, validated=False)
                scores.append(score)
                update((len(chosen) + len(scores) / len(variants)) / len(decisions))
            chosen.append(variants[winner(np.array(scores), margin)])
    return Procedure(chosen[: task.folds], chosen[-1], validated=True)


def winner(scores: Array, margin: float) -> int:
    """Pick the best of the options that lead the first by `margin` standard errors, or the first.

    `scores` has a row for each option: its score, and then its scores on shared bootstrap samples.
    """
    leads = scores - scores[0]
    proven = leads[:, 0] > margin * np.nanstd(leads, axis=1)
    return int(np.where(proven, leads[:, 0], 0).argmax())
