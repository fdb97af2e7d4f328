"""How far a density is from the data, judged by held-out rows against the model's samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.intervals import Array, Estimate, ratio

MAX_ROWS, MAX_TERMS, ROWS_A_TERM, MAX_AXES = 6000, 700, 2, 32
KNOTS = (0.5, 0.1, 0.9, 0.3, 0.7, 0.02, 0.98, 0.2, 0.8, 0.4, 0.6)
POWERS = (-0.5, -0.25, -0.125)


@dataclass(frozen=True)
class ModelSamples:
    """Weighted draws (n, columns) from a density."""

    rows: Array
    log_weights: Array


def divergence(
    log_density: Callable[[Array], Array],
    samples: ModelSamples,
    training: Array,
    held_out: Array,
    clusters: Array,
) -> Estimate:
    """Bound KL(data ‖ model) from below, in nats a row. Rows are (n, columns), in random order.

    For any critic T, it is at least E_data[T] − log E_model[exp T] (Donsker and Varadhan). The
    means are over rows and samples that no critic saw, so a right model gets at most about 0. A
    classifier finds what the model missed in its training rows. Multiples of the log-density find
    what it overfitted there.
    """
    from scipy.special import softmax

    seen, fresh = np.array_split(samples.rows, 2)
    seen_weights, weights = map(softmax, np.array_split(samples.log_weights, 2))

    def bound(at_data: Array, at_model: Array) -> Estimate:
        data = ratio(at_data, np.ones(len(at_data)), clusters)
        terms = weights * np.exp(at_model - at_model.max())
        value = data.value - at_model.max() - math.log(terms.sum())
        error = np.linalg.norm(terms / terms.sum() - weights)
        half = math.hypot(data.high - data.value, 1.96 * error)
        return Estimate(value, value - half, value + half)

    log_odds = _classifier(training[:MAX_ROWS], seen, len(seen) * seen_weights)
    at_data, at_model = log_density(held_out), log_density(fresh)
    bounds = [bound(log_odds(held_out), log_odds(fresh))]
    bounds += [bound(power * at_data, power * at_model) for power in POWERS]
    return max(bounds, key=lambda estimate: estimate.low)


def _classifier(data: Array, model: Array, weights: Array) -> Callable[[Array], Array]:
    """Return the log-odds of boosted trees that tell the data from the model's samples."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    first, second = np.array_split(data, 2)
    features = _features(first, model)
    trees = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=50,
        max_leaf_nodes=16,
        l2_regularization=10,
        max_bins=32,
        early_stopping=False,
        random_state=0,
    )
    trees.fit(
        features(np.concatenate([second, model])),
        np.repeat([1, 0], [len(second), len(model)]),
        np.concatenate([np.ones(len(second)), weights]),
    )
    return lambda rows: trees.decision_function(features(rows))


def _features(data: Array, model: Array) -> Callable[[Array], Array]:
    """Return a map from rows to their columns, and to curved axes along which the data is thin.

    Trees cut along one column at a time, and would miss a thin sheet. The axes are the sums of
    products and splines whose variance in the data is least for that in the model's samples.
    """
    from scipy.linalg import eigh

    mean, scale, width = data.mean(0), model.std(0) + 1e-300, data.shape[1]
    most = min(MAX_TERMS, len(data) // ROWS_A_TERM)
    if 2 * width > most:
        return lambda rows: rows
    pairs = np.triu_indices(width)
    left, right = pairs if width + len(pairs[0]) <= most else np.diag_indices(width)
    knots = np.quantile((data - mean) / scale, KNOTS, axis=0)[: (most - len(left)) // width - 1]

    def terms(rows: Array) -> Array:
        x = (rows - mean) / scale
        return np.hstack([x, x[:, left] * x[:, right], *(np.abs(x - knot) for knot in knots)])

    thin, wide = np.cov(terms(data).T), np.cov(terms(model).T)
    ridge = 1e-8 * np.diag(1 + (thin + wide).diagonal())
    axes = eigh(thin, thin + wide + ridge)[1][:, : min(width, MAX_AXES)]
    return lambda rows: np.hstack([rows, terms(rows) @ axes])
