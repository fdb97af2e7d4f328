"""The learner: from labelled examples and their features to a validated, calibrated estimator.

It knows no file and runs no encoder, so `select`, `suggest` and `review` all share it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ncekit.data.labels.examples import Examples
from ncekit.data.modality import Modality
from ncekit.encoders.base import Encoder, Part
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.splits import Split, make_split
from ncekit.labelling.propagation import Graphs, Pool
from ncekit.labelling.task import QUICK_ROWS, Variant
from ncekit.labelling.validation import (
    UNKNOWN,
    CrossValidation,
    HeldOut,
    cautious_temperature,
    class_scores,
)

MIN_TO_CHOOSE = 3
"""The training labels that the median class needs, for a choice to mean anything."""
CAUTION = 10
"""Over the root of the labels, the least margin. The fewer they are, the more of a lead is luck."""
TESTED_ROWS = 1500
"""The rows that are enough to validate on."""
FEW_LABELS, MANY_LABELS = 20, 50
"""In the median class: up to the first, propagation may be the default, and to the second tried."""


@dataclass(frozen=True, eq=False)
class FeatureVariant(Variant):
    """One layer's features, with or without propagation."""

    features: Any
    """(examples, width)."""
    plain: Fit
    """Fits the labelled rows alone."""
    graphs: Graphs | None = None
    """Of the unlabelled data, if it was read."""
    propagates: bool = False

    @property
    def fit(self) -> Fit:
        return self.graphs.whole.fit if self.graphs and self.propagates else self.plain

    @property
    def quick_fit(self) -> Fit:
        return self.graphs.quick.fit if self.graphs and self.propagates else self.plain


class Learner:
    """Lists the ways to fit some examples, validates them for `choose` or `pick`, and fits one.

    `test` is the split that gives the score. Validation splits its training rows again. With
    `must_score`, examples of which none can be held out are refused, and otherwise have no folds.
    """

    def __init__(
        self,
        examples: Examples,
        modality: Modality,
        regression: bool = False,
        group: str | None = None,
        must_score: bool = False,
    ) -> None:
        self.examples, self.modality = examples, modality
        self.regression, self.group = regression, group
        try:
            self.test = self._cross_validation(examples)
        except InputError:
            if must_score or group:
                raise
            self.test = CrossValidation(examples, Split([], examples.recording, ""), regression)
        self.folds, self.classes = len(self.test.split.folds), len(self.test.names)
        self.least_margin = CAUTION / self.test.count_labels() ** 0.5
        self._inner, self._validated = cache(self._split_again), cache(self._validate)
        self._scores_of_all = cache(self._score_all)

    @property
    def can_propagate(self) -> bool:
        """Whether unlabelled data could add to these labels."""
        return not self.regression and self._median_labels <= MANY_LABELS

    def variants(
        self, encoder: Encoder, features: Any, given: Fit | None = None, pool: Pool | None = None
    ) -> list[FeatureVariant]:
        """List the ways to use each of an encoder's layers, with the default first."""
        variants = []
        for part in encoder.parts():
            columns = part.in_rows(encoder.width, features.shape[1])
            fit = part.encoder.head_fit(self.regression, given)
            graphs = Graphs(pool, columns, self.classes) if pool else None
            variants += self.variants_of(part, features[:, columns], fit, graphs)
        return variants

    def variants_of(
        self, part: Part, features: Any, fit: Fit, graphs: Graphs | None
    ) -> list[FeatureVariant]:
        """List the ways to use one layer, with the default first."""
        plain = FeatureVariant(part, features, fit, graphs)
        if not (graphs and self.can_propagate and graphs.pool.is_enough(self.classes)):
            return [plain]
        spread = replace(plain, propagates=True)
        is_default = self.modality.PROPAGATES and self._median_labels <= FEW_LABELS
        return [spread, plain] if is_default else [plain, spread]

    def validate(self, variant: FeatureVariant, fold: int | None, quick: bool) -> Array | None:
        if self._median_labels < MIN_TO_CHOOSE or self._inner(fold) is None:
            return None
        count = len(self._training(fold))
        return self._validated(variant, fold, min(count, QUICK_ROWS) if quick else count)

    def calibrated(self, variant: FeatureVariant) -> tuple[Any, float, HeldOut | None]:
        """Fit all the examples, and find the temperature that their held-out scores bear out."""
        fitted, inner = variant.fit(variant.features, self.examples.values), self._inner(None)
        if inner is None:
            return fitted, self._cautious(variant, fitted), None
        scores = self._scores_of_all(variant, variant.fit)[inner.tested.argsort()]
        is_learnable = scores[np.arange(len(scores)), inner.classes] > UNKNOWN
        if len(rows := np.flatnonzero(is_learnable)) >= self.classes:
            temperature = inner.temperature(scores[rows], rows)
        else:
            temperature = self._cautious(variant, fitted)
        probabilities = softmax(scores / temperature, 1)
        held_out = HeldOut(self.examples, probabilities, inner.classes, is_learnable)
        return fitted, temperature, held_out

    def _cautious(self, variant: FeatureVariant, fitted: Any) -> float:
        graphs = variant.graphs
        rows = graphs.rows if graphs and graphs.pool.size else variant.features
        return cautious_temperature(class_scores(fitted, rows, self.test.names))

    def _validate(self, variant: FeatureVariant, fold: int | None, trained: int) -> Array:
        inner, fit = self._inner(fold), variant.quick_fit
        assert inner
        features, folds = (
            variant.features[self._training(fold)],
            inner.bounded(trained, TESTED_ROWS),
        )
        if self.regression:
            gains = inner.gains(inner.predict(features, fit, folds), folds)
        elif fold is None and len(inner.tested) <= TESTED_ROWS:  # Calibration needs the same fits.
            gains = inner.brier_gains(self._scores_of_all(variant, fit), folds)
        else:
            gains = inner.brier_gains(inner.class_scores(features, fit, folds), folds)
        return inner.bootstrap(*gains, folds)

    def _score_all(self, variant: FeatureVariant, fit: Fit) -> Array:
        inner = self._inner(None)
        assert inner
        return inner.class_scores(variant.features, fit, inner.split.folds)

    def _training(self, fold: int | None) -> Array:
        return np.arange(len(self.test.classes)) if fold is None else self.test.split.folds[fold][0]

    @cached_property
    def _median_labels(self) -> float:
        """Count the median class's labels, among those that the classifier is chosen by."""
        rows = self._training(0 if self.folds == 1 else None)
        firsts = rows[np.unique(self.examples.label[rows], return_index=True)[1]]
        return float(np.median(np.bincount(self.test.classes[firsts])))

    def _split_again(self, fold: int | None) -> CrossValidation | None:
        """Cross-validate a fold's training rows, or all rows. None if they can't be split."""
        examples = replace(self.examples.take(self._training(fold)), test=None, sampled=None)
        with suppress(InputError):
            if self.regression or len(np.unique(examples.values)) > 1:
                return self._cross_validation(examples)
        return None

    def _cross_validation(self, examples: Examples) -> CrossValidation:
        modality = self.modality
        split = make_split(examples, self.regression, self.group, modality.memory, modality.ITEM)
        return CrossValidation(examples, split, self.regression)
