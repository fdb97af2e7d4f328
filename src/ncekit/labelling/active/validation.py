"""Cross-validating the labels so far: to choose between fits, calibrate one, and score it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ncekit.data.labels.examples import Examples
from ncekit.data.modality import Modality
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array, Estimate, proportion
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.splits import MIN_SAMPLE, make_split
from ncekit.labelling.classification import CAUTION, MIN_TO_CHOOSE
from ncekit.labelling.validation import UNKNOWN, CrossValidation, brier


class HeldOut(NamedTuple):
    """What one fit made of each tested example, without having seen it."""

    probabilities: Array
    sharpness: float | None
    """The factor that calibrated them, if the labels were enough to find one."""


@dataclass(frozen=True)
class Accuracy:
    estimate: Estimate
    labels: int
    is_fair: bool
    """Whether those labels were drawn at random."""


def labels_a_class(examples: Examples) -> float:
    """Count the labels of the usual class."""
    firsts = np.unique(examples.label, return_index=True)[1]
    return float(np.median(np.unique(examples.values[firsts], return_counts=True)[1]))


@dataclass(frozen=True)
class Validation:
    test: CrossValidation
    examples: Examples

    @classmethod
    def of(cls, examples: Examples, modality: Modality) -> "Validation | None":
        """Return None if no label can be held out."""
        if len(set(examples.values)) < 2:
            return None
        try:
            split = make_split(replace(examples, sampled=None), False, None, modality.memory)
        except InputError:
            return None
        return cls(CrossValidation(examples, split, False), examples)

    @property
    def truth(self) -> Array:
        return np.asarray(self.test.classes[self.test.tested])

    def held_out(self, rows: Any, fit: Fit) -> HeldOut:
        scores = self.test.class_scores(rows, fit, self.test.split.folds)
        # An example whose class was missing from its fold's training rows tells nothing.
        fair = scores[np.arange(len(scores)), self.truth] > UNKNOWN
        is_enough = fair.sum() >= scores.shape[1]
        sharpness = self.test.sharpness(scores[fair], self.test.tested[fair]) if is_enough else None
        return HeldOut(softmax((sharpness or 1) * scores, 1), sharpness)

    def choose(self, options: Sequence[HeldOut], among: Any = slice(None)) -> int:
        """Pick the first option, unless another clearly leads it on these tested examples."""
        if labels_a_class(self.examples) < MIN_TO_CHOOSE:
            return 0
        errors = np.array([brier(x.probabilities, self.truth)[among] for x in options])
        labels = len(np.unique(self.examples.label[self.test.tested[among]]))
        if labels < 2:
            return 0
        leads, margin = errors[0] - errors, max(1, CAUTION / labels**0.5)
        proven = leads.mean(1) > margin * leads.std(1) / labels**0.5
        return int(np.where(proven, leads.mean(1), 0).argmax())

    def of_choosing(self, options: Sequence[HeldOut]) -> Array:
        """Give each fold the probabilities of the option that the other folds chose."""
        folds = self.test.split.folds
        fold_of = np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])
        chosen = np.array([self.choose(options, fold_of != n) for n in range(len(folds))])
        every = np.stack([option.probabilities for option in options])
        return np.asarray(every[chosen[fold_of], np.arange(len(fold_of))])

    def accuracy(self, probabilities: Array) -> Accuracy:
        """Score on the labels that were drawn at random, or on all if those are too few."""
        examples, tested = self.examples, self.test.tested
        assert examples.sampled is not None
        if is_fair := len(np.unique(examples.label[examples.sampled])) >= MIN_SAMPLE:
            counted = examples.sampled[tested]
        else:
            counted = np.ones(len(tested), bool)
        hits, rows = (probabilities.argmax(1) == self.truth)[counted], tested[counted]
        labels = len(np.unique(examples.label[rows]))
        # Random draws are independent, even if they share a recording.
        clusters = examples.label if is_fair else self.test.split.clusters
        return Accuracy(proportion(hits.astype(float), clusters[rows], labels), labels, is_fair)
