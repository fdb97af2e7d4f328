"""Cross-validation, and the calibration of its held-out scores."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ncekit.data.labels.examples import Examples
from ncekit.evaluation.conclusions import conclude
from ncekit.evaluation.intervals import Array, Estimate, proportion, ratio
from ncekit.evaluation.linear import Fit, Linear
from ncekit.evaluation.maps import make_map
from ncekit.evaluation.scores import Confusion, Curve, ProbeScores, Question
from ncekit.evaluation.splits import Split

UNKNOWN = -1e9
"""The score of a class that a fit never saw."""
STEPS = 61


def class_scores(estimator: Any, x: Any, classes: Array) -> Array:
    """Score rows for each of `classes`, as log-odds up to a scale, with any fitted classifier."""
    if isinstance(estimator, Linear):
        known = estimator.scores(x) / estimator.sharpness
    elif hasattr(estimator, "decision_function"):
        known = estimator.decision_function(x)
        known = np.stack([-known, known], 1) if known.ndim == 1 else known
    elif hasattr(estimator, "predict_proba"):
        known = np.log(estimator.predict_proba(x) + 1e-6)
    else:
        known = (estimator.predict(x)[:, None] == estimator.classes_).astype(float)
    scores = np.full((len(known), len(classes)), UNKNOWN)
    scores[:, classes.searchsorted(estimator.classes_)] = known - known.max(1, keepdims=True)
    return scores


def brier(probabilities: Array, truth: Array) -> Array:
    """Return half of each row's squared error, which is 1 for a sure mistake."""
    right = probabilities[np.arange(len(truth)), truth]
    return np.asarray((np.square(probabilities).sum(1) + 1) / 2 - right)


def best_sharpness(scores: Array, truth: Array, labels: int) -> float:
    """Find the factor, 1 / temperature, that gives held-out scores the least Brier error.

    That error is bounded, so a few wrong labels don't make every answer timid. As in Laplace's rule
    of succession, one more of the `labels` is taken to go to the runner-up: a few examples that
    are all right don't prove certainty.
    """
    rivals = np.where(np.arange(scores.shape[1]) == truth[:, None], -np.inf, scores).argmax(1)

    def error(factor: float) -> float:
        probabilities = softmax(factor * scores, 1)
        return float((labels * brier(probabilities, truth) + brier(probabilities, rivals)).sum())

    return float(min(np.geomspace(0.02, 20, STEPS) / _usual_lead(scores), key=error))


def cautious_sharpness(scores: Array) -> float:
    """Find the factor that puts the mean confidence halfway between guessing and certainty.

    It stands in for `best_sharpness` where no label can be held out.
    """
    wanted, most = (1 + 1 / scores.shape[1]) / 2, 20 / _usual_lead(scores)

    def excess(factor: float) -> float:
        return float(softmax(factor * scores, 1).max(1).mean() - wanted)

    return float(brentq(excess, 0, most)) if excess(most) > 0 else most


def _usual_lead(scores: Array) -> float:
    """Return the mean distance from a row's best score to its second."""
    second, first = np.partition(scores, -2, 1)[:, -2:].T
    leads = (first - second)[second > UNKNOWN]
    return float(leads.mean()) if leads.any() else 1.0


Folds = list[tuple[Array, Array]]
CURVE_SIZES = (1, 2, 5, 10, 20, 50, 100, 500)
CURVE_DRAWS, CURVE_ROWS, CURVE_TESTS = 5, 4000, 10_000
RESAMPLES, MAX_CLUSTERS, ENOUGH_CLUSTERS, MAX_SCORES = 200, 2000, 10, 200_000


@dataclass(frozen=True)
class Outcome:
    """How one set of features did: its prediction for each test row, and its learning curve."""

    predictions: Array
    curve: dict[int, float]


class CrossValidation:
    """Tests sets of features on the same folds, and on the same draws of few labels."""

    def __init__(self, examples: Examples, split: Split, regression: bool) -> None:
        self.examples, self.split, self.regression = examples, split, regression
        self.tested = np.concatenate([np.zeros(0, int), *(test for _, test in split.folds)])
        self.truth = examples.values[self.tested]
        self.classes = np.unique(
            examples.values * 0 if regression else examples.values, return_inverse=True
        )[1]

    def curve(self, features: Any, fit: Fit, report: Callable[[float], None]) -> dict[int, float]:
        """Score each point of the learning curve."""
        total, done = sum(len(train) for folds in self.draws.values() for train, _ in folds), 0

        def counted(x: Any, y: Array) -> Any:
            nonlocal done
            report((done := done + len(y)) / total)
            return fit(x, y)

        curve = {}
        for size, folds in self.draws.items():
            # A user's estimator may need more rows, as nearest neighbours do.
            with suppress(ValueError):
                gains, totals = self.gains(features, counted, folds)
                curve[size] = float(gains.sum() / totals.sum())
        return curve

    def gains(self, features: Any, fit: Fit, folds: Folds) -> tuple[Array, Array]:
        """Return two arrays over these folds' test rows, whose sums give the accuracy or R²."""
        truth = self.examples.values[np.concatenate([test for _, test in folds])]
        return self._gains(self.predict(features, fit, folds), truth)

    def class_scores(self, features: Any, fit: Fit, folds: Folds) -> Array:
        """Score these folds' test rows for every class, as (rows, classes)."""
        classes, parts = np.unique(self.examples.values), []
        for train, test in folds:
            if ((values := self.examples.values[train]) == values[0]).all():
                parts.append(np.tile(np.where(classes == values[0], 0, UNKNOWN), (len(test), 1)))
            else:
                parts.append(class_scores(fit(features[train], values), features[test], classes))
        return np.concatenate(parts)

    def sharpness(self, scores: Array, rows: Array) -> float:
        """Find the factor that calibrates these rows' held-out scores."""
        some = np.random.default_rng(0).permutation(len(rows))[: MAX_SCORES // scores.shape[1]]
        labels = len(np.unique(self.examples.label[rows]))
        return best_sharpness(scores[some], self.classes[rows[some]], labels)

    def validate(self, features: Any, fit: Fit, folds: Folds, smooth: bool) -> Array:
        """Return the score on these folds, and then on bootstrap samples of their clusters.

        A `smooth` score of classes is 1 less the Brier error of their calibrated probabilities.
        """
        rows = np.concatenate([test for _, test in folds])
        if smooth and not self.regression:
            scores = self.class_scores(features, fit, folds)
            gains = 1 - brier(softmax(self.sharpness(scores, rows) * scores, 1), self.classes[rows])
            totals = np.ones(len(rows))
        else:
            gains, totals = self.gains(features, fit, folds)
        clusters = np.unique(self.split.clusters[rows], return_inverse=True)[1] % MAX_CLUSTERS
        weights = np.random.default_rng(0).exponential(size=(1 + RESAMPLES, clusters.max() + 1))
        weights[0] = 1
        gained, total = (weights @ np.bincount(clusters, x) for x in (gains, totals))
        return np.asarray(gained / total)

    def bounded(self, trained: int, tested: int) -> Folds:
        """Take folds until enough rows and clusters are tested, and thin their training rows."""
        rng, rows = np.random.default_rng(0), np.zeros(0, int)
        folds: Folds = []
        for train, test in self.split.folds:
            folds.append(
                (np.sort(rng.permutation(train)[:trained]), np.sort(rng.permutation(test)[:tested]))
            )
            rows = np.append(rows, folds[-1][1])
            if len(rows) >= tested and len(np.unique(self.split.clusters[rows])) >= ENOUGH_CLUSTERS:
                break
        return folds

    def estimate(self, predictions: Array) -> Estimate:
        """Return the accuracy or R² of a prediction for each test row, with its interval."""
        gains, totals = self._gains(predictions, self.truth)
        clusters = self.split.clusters[self.tested]
        if self.regression:
            return _capped(ratio(gains, totals, clusters))
        return proportion(gains, clusters, len(np.unique(self.examples.label[self.tested])))

    def compare(
        self,
        question: Question,
        trials: Mapping[str, Outcome],
        features: Any,
        names: dict[str, str],
    ) -> ProbeScores:
        """Compare the first outcome, which is that of `features`, with each of the others."""
        (first, *others), clusters = trials, self.split.clusters[self.tested]
        gains = {name: self._gains(x.predictions, self.truth)[0] for name, x in trials.items()}
        totals = self._gains(self.truth, self.truth)[1]
        scores = {name: self.estimate(x.predictions) for name, x in trials.items()}
        leads = {name: ratio(gains[first] - gains[name], totals, clusters) for name in others}
        helped, summary = conclude(leads, names)
        commonest = np.unique(self.truth, return_counts=True)[1].max() / len(self.truth)
        guess = 0.0 if self.regression else commonest
        if scores[first].low <= guess:
            helped = "no" if helped == "no" else "unclear"
            summary = (
                "The probe isn't clearly better than always giving the same answer. "
                "Check the labels, or add more."
            )
        confusion = self.confusion(trials[first].predictions)
        colours = self.examples.values if self.regression else self.examples.values.astype(str)
        sizes = [n for n in self.draws if all(n in trial.curve for trial in trials.values())]
        return ProbeScores(
            question=question,
            metric="r2" if self.regression else "accuracy",
            names=names,
            scores=scores,
            leads=leads,
            helped=helped,
            summary=summary,
            split=self.split.method,
            labels=len(np.unique(self.examples.label)),
            tested=len(self.tested),
            balanced_accuracy=None if confusion is None else _balanced(np.array(confusion.counts)),
            confusion=confusion,
            curve=Curve(
                [*sizes, self._most_labels()],
                {
                    name: [*(trial.curve[n] for n in sizes), scores[name].value]
                    for name, trial in trials.items()
                },
            ),
            map=make_map(features, colours),
        )

    def predict(self, features: Any, fit: Fit, folds: Folds) -> Array:
        """Predict these folds' test rows."""
        parts = []
        for train, test in folds:
            if ((values := self.examples.values[train]) == values[0]).all():
                parts.append(np.repeat(values[0], len(test)))
            else:
                parts.append(fit(features[train], values).predict(features[test]))
        return np.concatenate(parts)

    def _gains(self, predictions: Array, truth: Array) -> tuple[Array, Array]:
        """Return two arrays, whose sums have the accuracy or R² as their ratio."""
        if not self.regression:
            return (predictions == truth).astype(float), np.ones(len(truth))
        spread = (truth - truth.mean()) ** 2 + 1e-12 * self.examples.values.var()
        return spread - (predictions - truth) ** 2, spread

    def confusion(self, predictions: Array) -> Confusion | None:
        if self.regression:
            return None
        classes = np.unique(self.examples.values)
        cells = classes.searchsorted(self.truth) * len(classes) + classes.searchsorted(predictions)
        counts = np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)
        return Confusion(classes.astype(str).tolist(), counts.tolist())

    def _most_labels(self) -> int:
        """Count the labels that a class has in a fold's training rows, on average."""
        train = self.split.folds[0][0]
        return max(
            1,
            round(len(np.unique(self.examples.label[train])) / len(np.unique(self.classes[train]))),
        )

    @cached_property
    def draws(self) -> dict[int, Folds]:
        """The learning curve's folds, by how many labels of each class they train on."""
        rng, folds = np.random.default_rng(0), self.split.folds
        sizes = [
            n for n in CURVE_SIZES if (5 if self.regression else 1) <= n < 0.8 * self._most_labels()
        ]
        draws: dict[int, Folds] = {size: [] for size in sizes}
        for number in range(max(len(folds), CURVE_DRAWS)):
            train, test = folds[number % len(folds)]
            labels, first, of_row = np.unique(self.examples.label[train], True, True)
            classes = self.classes[train][first]
            order = np.lexsort((rng.random(len(labels)), classes))
            rank = np.empty(len(labels), int)
            rank[order] = np.arange(len(labels)) - classes[order].searchsorted(classes[order])
            for size in sizes:
                rows = train[rank[of_row] < size]
                # Large draws vary little, so one for each fold will do.
                if number < len(folds) or len(rows) < CURVE_ROWS / 4:
                    most = max(CURVE_ROWS, size * (classes.max() + 1))
                    draws[size].append(
                        (rng.permutation(rows)[:most], rng.permutation(test)[:CURVE_TESTS])
                    )
        return draws


def _capped(estimate: Estimate) -> Estimate:
    return Estimate(estimate.value, estimate.low, min(estimate.high, 1.0))


def _balanced(counts: Array) -> float:
    present = counts.sum(1) > 0
    return float(np.mean(counts.diagonal()[present] / counts.sum(1)[present]))
