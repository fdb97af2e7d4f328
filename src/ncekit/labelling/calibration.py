"""Making a classifier's probabilities match how often it is right."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Linear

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
