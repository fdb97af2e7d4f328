"""The probe's task for labels of items, windows or frames: classification, or regression."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from ncekit.data.frames import fill_unit
from ncekit.data.labels.examples import Examples, gather, make_examples, unit_to_predict
from ncekit.data.labels.reading import Labels
from ncekit.data.labels.table import MAX_CLASSES
from ncekit.data.recordings import Recording, Skips
from ncekit.data.units import Unit
from ncekit.encoders.base import Encoder
from ncekit.encoders.store import FeatureStore, blocks_of, rows_of
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Fit, Linear
from ncekit.evaluation.scores import ProbeScores, Question
from ncekit.evaluation.splits import Split, make_split
from ncekit.evaluation.usage import Propagation
from ncekit.labelling.head import Head
from ncekit.labelling.predictor import Predictor
from ncekit.labelling.propagation import MIN_ROWS_A_CLASS, VALIDATION_ROWS, Graphs, Pool
from ncekit.labelling.task import (
    Candidate,
    Evidence,
    Procedure,
    Rule,
    SkippedError,
    Tested,
    Variant,
    choose_variant,
)
from ncekit.labelling.validation import (
    UNKNOWN,
    CrossValidation,
    Outcome,
    cautious_sharpness,
    class_scores,
)
from ncekit.progress import progress, stage

MIN_TO_CHOOSE = 3
"""The training labels that a usual class needs, for a choice between sources to mean anything."""
CAUTION = 10
"""Over the root of the labels, the least margin. The fewer they are, the more of a lead is luck."""
QUICK_ROWS = 2000
FEW_LABELS, MANY_LABELS = 20, 50
"""In a usual class: up to the first, propagation may be the default, and up to the second tried."""


@dataclass(frozen=True, eq=False)
class FeatureVariant(Variant):
    candidate: Candidate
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


class Classification:
    """The first candidate's modality decides what the examples are."""

    def __init__(
        self,
        first: Candidate,
        labels: Labels,
        question: Question,
        unit: Unit,
        skips: Skips,
        must_score: bool = True,
    ) -> None:
        self.modality, self.labels = first.encoder.modality, labels
        self.question, self.unit, self.skips = question, fill_unit(unit, self.modality), skips
        self.regression = labels.regression
        examples = make_examples(labels, self.modality, self.unit, first.encoder.width)
        self.used, sources = np.unique(examples.source, return_inverse=True)
        self._check(examples.values)
        examples = replace(examples, source=sources)
        try:
            self.test = self._cross_validation(examples)
        except InputError:
            if must_score or question.group:
                raise
            self.test = CrossValidation(
                examples, Split([], examples.recording, ""), self.regression
            )
        self.folds = len(self.test.split.folds)
        self.least_margin = CAUTION / len(np.unique(examples.label)) ** 0.5
        self.classes = int(self.test.classes.max()) + 1
        self._inner, self._predict = cache(self._split_again), cache(self._predict_fold)
        self._validations: dict[object, Array] = {}

    def leniency(self, candidates: Collection[Candidate]) -> float:
        """Return the best score of the candidates, each in its default form."""
        folds, scores = self.test.bounded(QUICK_ROWS, QUICK_ROWS), []
        for candidate in candidates:
            features, part = self._features(candidate), candidate.encoder.parts()[0]
            columns = part.in_rows(candidate.encoder.width, features.shape[1])
            fit = part.encoder.head_fit(self.regression, candidate.given)
            gains, totals = self.test.gains(features[:, columns], fit, folds)
            scores.append(float(gains.sum() / totals.sum()))
        return max(scores)

    def best(self, candidate: Candidate) -> Procedure[FeatureVariant]:
        encoder, features = candidate.encoder, self._features(candidate)
        labels = self._usable_labels
        tried = candidate.unlabelled and not self.regression and labels <= MANY_LABELS
        pool = self._pool(candidate) if tried else None
        ways = [False]
        if pool and pool.size >= MIN_ROWS_A_CLASS * self.classes:
            default = self.modality.PROPAGATES and labels <= FEW_LABELS
            ways = [default, not default]
        variants = []
        for part in encoder.parts():
            columns = part.in_rows(encoder.width, features.shape[1])
            fit = part.encoder.head_fit(self.regression, candidate.given)
            graphs = Graphs(pool, columns, self.classes) if pool else None
            own = features[:, columns]
            variants += [FeatureVariant(part, candidate, own, fit, graphs, x) for x in ways]
        return choose_variant(self, variants)

    def validate(self, variant: FeatureVariant, fold: int | None, rule: Rule) -> Array | None:
        if self._usable_labels < MIN_TO_CHOOSE or (inner := self._inner(fold)) is None:
            return None
        rows = self._training(fold)
        limits = min(rule.trained, len(rows)), min(rule.tested, len(rows))
        if (key := (variant, fold, rule.smooth, limits)) not in self._validations:
            self._validations[key] = inner.validate(
                variant.features[rows], variant.quick_fit, inner.bounded(*limits), rule.smooth
            )
        return self._validations[key]

    def compare(
        self, trials: Mapping[str, Procedure[FeatureVariant]], titles: dict[str, str]
    ) -> ProbeScores:
        outcomes = {}
        for name, trial in trials.items():
            with progress(f"Probing the {titles[name]}") as update:
                with stage(None, update, 0, 0.5):
                    predictions = self._predictions(trial)
                with stage(None, update, 0.5, 1), progress("Curve") as report:
                    curve = self.test.curve(trial.kept.features, trial.kept.quick_fit, report)
            outcomes[name] = Outcome(predictions, curve)
        first = next(iter(trials.values())).kept
        return self.test.compare(self.question, outcomes, first.features, titles)

    def score(self, procedure: Procedure[FeatureVariant]) -> Tested:
        predictions = self._predictions(procedure)
        return Tested(self.test.estimate(predictions), self.test.confusion(predictions))

    def fit(self, variant: FeatureVariant, calibrate: bool) -> tuple[Predictor, Evidence | None]:
        examples, encoder = self.test.examples, variant.part.encoder
        classes = None if self.regression else np.unique(examples.values).tolist()
        head = Head(self.question.target, encoder.features, self._unit_to_predict(encoder), classes)
        fitted = variant.fit(variant.features, examples.values)
        if not (calibrate and classes and isinstance(fitted, Linear)):
            return Predictor(encoder, head, fitted), None
        sharpness, held_out = self._calibration(variant, fitted)
        recordings = self._recordings(variant.candidate)
        evidence = Evidence(examples, recordings, variant.features, held_out)
        return Predictor(encoder, head, fitted.sharpened(sharpness)), evidence

    def propagation(self, variant: FeatureVariant) -> Propagation | None:
        if not variant.candidate.unlabelled:
            return None
        if variant.graphs is None:
            return Propagation("no classes" if self.regression else "many labels")
        pool, examples, tested = variant.graphs.pool, self.test.examples, self.test.tested
        if pool.size < MIN_ROWS_A_CLASS * self.classes:
            return Propagation("little data", pool.total)
        graph = variant.graphs.whole if variant.propagates else variant.graphs.quick
        recordings = self._recordings(variant.candidate)
        some = np.random.default_rng(0).permutation(tested)[:VALIDATION_ROWS]
        transductive = len(tested) > 0 and bool(
            pool.shares_a_file([recordings[x] for x in np.unique(examples.source[tested])])
            # Among few features, the odd row looks like a copy by chance.
            or graph.holds(variant.features[some]).mean() > 0.05 * graph.size / pool.size
        )
        if not variant.propagates:
            return Propagation("not kept", pool.total, pool.size, transductive)
        unreached = int((graph.spread(variant.features, examples.values).trust < 0.5).sum())
        return Propagation("kept", pool.total, pool.size, transductive, unreached)

    def _recordings(self, candidate: Candidate) -> list[Recording]:
        return [candidate.recordings[number] for number in self.used]

    def _features(self, candidate: Candidate) -> Any:
        encoder, examples = candidate.encoder, self.test.examples
        recordings = self._recordings(candidate)

        def compute() -> Any:
            features = gather(
                blocks_of(encoder, recordings, self.skips), examples, self.unit, encoder.modality
            )
            SkippedError.check(recordings, self.skips)
            return features

        if encoder.is_quick:
            return compute()
        spans = (self.unit.per, examples.source, examples.start, examples.end)
        return FeatureStore(encoder, recordings, self.skips).array(spans, compute)

    def _pool(self, candidate: Candidate) -> Pool:
        """Read the unlabelled data in the units that the classifier will label."""
        encoder, recordings = candidate.encoder, candidate.unlabelled
        rows = rows_of(encoder, recordings, self.skips, self._unit_to_predict(encoder))
        return Pool.draw((x.values for x in rows), recordings, self.classes)

    def _unit_to_predict(self, encoder: Encoder) -> Unit:
        return unit_to_predict(self.labels, self.test.examples, self.unit, encoder.modality)

    def _training(self, fold: int | None) -> Array:
        return np.arange(len(self.test.classes)) if fold is None else self.test.split.folds[fold][0]

    @cached_property
    def _usable_labels(self) -> float:
        """Count the usual class's labels, among those that the classifier is chosen by."""
        rows = self._training(0 if self.folds == 1 else None)
        firsts = rows[np.unique(self.test.examples.label[rows], return_index=True)[1]]
        return float(np.median(np.bincount(self.test.classes[firsts])))

    def _split_again(self, fold: int | None) -> CrossValidation | None:
        """Cross-validate a fold's training rows, or all rows. None if they can't be split."""
        examples = replace(self.test.examples.take(self._training(fold)), test=None, sampled=None)
        with suppress(InputError):
            if self.regression or len(np.unique(examples.values)) > 1:
                return self._cross_validation(examples)
        return None

    def _predict_fold(self, variant: FeatureVariant, fold: int) -> Array:
        return self.test.predict(variant.features, variant.fit, [self.test.split.folds[fold]])

    def _predictions(self, procedure: Procedure[FeatureVariant]) -> Array:
        parts = []
        with progress("Testing") as update:
            for fold, variant in enumerate(procedure.folds):
                parts.append(self._predict(variant, fold))
                update((fold + 1) / self.folds)
        return np.concatenate(parts)

    def _calibration(self, variant: FeatureVariant, fitted: Linear) -> tuple[float, Array]:
        """Return the sharpness that real labels bear out, and their held-out probabilities."""
        held_out = np.full((len(self.test.classes), self.classes), np.nan)
        if inner := self._inner(None):
            with progress("Calibrating"):
                scores = inner.class_scores(variant.features, variant.fit, inner.split.folds)
            # A row whose class was missing from its fold's training rows tells nothing.
            fair = scores[np.arange(len(scores)), inner.classes[inner.tested]] > UNKNOWN
            if fair.sum() >= self.classes:
                scores, rows = scores[fair], inner.tested[fair]
                sharpness = inner.sharpness(scores, rows)
                held_out[rows] = softmax(sharpness * scores, 1)
                return sharpness, held_out
        graphs, features = variant.graphs, variant.features
        if graphs and graphs.pool.size:
            features = graphs.pool.rows[:, graphs.columns]
        scores = class_scores(fitted, features, np.unique(self.test.examples.values))
        return cautious_sharpness(scores), held_out

    def _cross_validation(self, examples: Examples) -> CrossValidation:
        group, modality = self.question.group, self.modality
        split = make_split(examples, self.regression, group, modality.memory, modality.ITEM)
        return CrossValidation(examples, split, self.regression)

    def _check(self, values: Array) -> None:
        place = f"{self.labels.table.name}, column {self.question.target}"
        count = len(np.unique(values))
        if count < 2:
            raise InputError(
                f"{place}: every label is '{values[0]}'. Label some that differ or, in recordings, "
                "add --background to find these among all else."
            )
        if count > MAX_CLASSES and not self.regression:
            raise InputError(
                f"{place}: has {count:,} classes, and the most is {MAX_CLASSES:,}. "
                "For a continuous target, add --regression."
            )
