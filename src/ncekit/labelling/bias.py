"""Noticing that the labelled items aren't like the other items of their classes.

Each test ranks the labelled items among the unlabelled ones. In a fair sample, the ranks are even.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ncekit.evaluation.intervals import Array
from ncekit.labelling.propagation import Axes

ERRORS, LEAST_EXCESS = 3.0, 0.15
"""A mean rank must lie so many standard errors from a half, and so far, to count."""
COMMON = 3
"""The labelled lines that must be expected to have a word."""
MAX_LABELLED, MAX_UNLABELLED, MAX_CLASS_AXES = 500, 4000, 32


@dataclass(frozen=True)
class Side:
    """The labelled or the unlabelled items. Each array has an entry for each."""

    features: Any
    probabilities: Array
    """(items, classes). For labelled items, from fits that didn't see them."""
    classes: Array
    """By number: the true ones, or else the predicted."""
    sizes: Array
    clusters: Array
    """Items with the same number aren't independent."""

    def take(self, rows: Array) -> "Side":
        return Side(*(x[rows] for x in vars(self).values()))

    def sample(self, most: int) -> "Side":
        return self.take(np.random.default_rng(0).permutation(len(self.classes))[:most])


def find_bias(labelled: Side, unlabelled: Side) -> str:
    """Say how the labelled items differ, as in "shorter than", or return "" if they don't."""
    labelled, unlabelled = labelled.sample(MAX_LABELLED), unlabelled.sample(MAX_UNLABELLED)
    count = len(np.unique(labelled.clusters))
    if excess := _excess(_size_ranks(labelled, unlabelled).mean(), count):
        return "longer than" if excess > 0 else "shorter than"
    # Each item's score rests on the others, which doubles the variance.
    if _excess(_ratio_ranks(labelled, unlabelled).mean(), count / 2) > 0:
        return "unlike"
    shares = unlabelled.probabilities.mean(0)
    weights = (shares / np.bincount(labelled.classes, minlength=len(shares)).clip(1))[
        labelled.classes
    ]
    ranks = _ranks(labelled.probabilities.max(1), unlabelled.probabilities.max(1))
    worth = min(count, weights.sum() ** 2 / np.square(weights).sum())
    return "clearer than" if _excess(np.average(ranks, weights=weights), worth) > 0 else ""


def _size_ranks(labelled: Side, unlabelled: Side) -> Array:
    ranks = np.full(len(labelled.sizes), 0.5)
    for number in np.intersect1d(labelled.classes, unlabelled.classes):
        ours, theirs = labelled.classes == number, unlabelled.classes == number
        ranks[ours] = _ranks(labelled.sizes[ours].round(3), unlabelled.sizes[theirs].round(3))
    return ranks


def _ratio_ranks(labelled: Side, unlabelled: Side) -> Array:
    """Rank by the log-ratio of the two densities, as a linear contrast between them gives it.

    What tells classes apart is taken out, since their shares may well differ. An item's contrast
    is learned from the labelled items of other classes and other clusters.
    """
    if not isinstance(unlabelled.features, np.ndarray):
        labelled, unlabelled = _by_common_words(labelled, unlabelled)
    axes = Axes(unlabelled.features)
    ours, theirs = axes.directions(axes.project(labelled.features)), axes.directions(axes.points)
    weights = unlabelled.probabilities
    means = weights.T @ theirs / (weights.sum(0)[:, None] + 1e-9)
    ours, theirs = ours - means[labelled.classes], theirs - weights @ means
    between = np.linalg.svd(means - means.mean(0), full_matrices=False)[2]
    between = between[: min(len(means) - 1, MAX_CLASS_AXES, ours.shape[1] // 2)]
    ours = ours - ours @ between.T @ between
    others = np.all([x[:, None] != x for x in (labelled.classes, labelled.clusters)], 0)
    contrasts = others @ ours
    leads = np.einsum("nd,nd->n", ours, contrasts) - theirs @ contrasts.T
    return np.asarray((np.sign(leads).mean(0) + 1) / 2)


def _by_common_words(labelled: Side, unlabelled: Side) -> tuple[Side, Side]:
    """Keep the columns that a fair sample would have too.

    Sparse features count the words of the labelled lines, which alone would set those lines apart.
    """
    expected = (unlabelled.features != 0).mean(0) * len(labelled.classes)
    common = np.flatnonzero(np.ravel(expected) >= min(COMMON, expected.max()))
    ours, theirs = (
        replace(x, features=(x.features[:, common] != 0).astype(np.float32).toarray())
        for x in (labelled, unlabelled)
    )
    return ours, theirs


def _ranks(values: Array, among: Array) -> Array:
    """Return the share of `among` that each value exceeds. A tie counts half."""
    among = np.sort(among)
    return (among.searchsorted(values) + among.searchsorted(values, "right")) / (2 * len(among))


def _excess(rank: float, count: float) -> float:
    """Return how far the mean of so many ranks lies from a half, or 0 if that means little."""
    return (rank - 0.5) * (abs(rank - 0.5) > max(LEAST_EXCESS, ERRORS / np.sqrt(12 * count)))
