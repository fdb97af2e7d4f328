"""Intervals that count clusters, such as recordings, as the independent draws, and not rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence interval."""

    value: float
    low: float
    high: float


def ratio(top: Array, bottom: Array, clusters: Array, level: float = 0.95) -> Estimate:
    """Estimate sum(top) / sum(bottom), with the delta method's interval."""
    value, error, count = _ratio(top, bottom, clusters)
    half = error * _quantile(count, level)
    return Estimate(value, value - half, value + half)


def mean(values: Array, cluster_size: int = 1, level: float = 0.95) -> Estimate:
    """Estimate the mean of `values`, with each run of `cluster_size` as one independent draw."""
    return ratio(values, np.ones(len(values)), np.arange(len(values)) // cluster_size, level)


def proportion(hits: Array, clusters: Array, labels: int) -> Estimate:
    """Estimate the share of hits, with Wilson's 95% interval."""
    size = effective_size(hits, clusters, labels)
    return wilson(float(hits.mean()), size, len(np.unique(clusters)))


def effective_size(hits: Array, clusters: Array, labels: int) -> float:
    """Count the independent rows that these clusters of hits and misses are worth.

    With no variation to tell that from, as at 100%, each of the `labels` counts as one.
    """
    p, error, count = _ratio(hits, np.ones(len(hits)), clusters)
    return float(np.clip(p * (1 - p) / error**2, count, len(hits))) if error > 1e-12 else labels


def preferences(scores: Array) -> Array:
    """Return the share of each row's other scores that its diagonal beats. A tie counts half."""
    signs = np.sign(np.nan_to_num(scores.diagonal()[:, None] - scores))
    return np.asarray((signs.sum(1) / (len(scores) - 1) + 1) / 2)


def wilson(p: float, size: float, count: int) -> Estimate:
    """Return Wilson's 95% interval for a share of `size` independent rows in `count` clusters."""
    spread = _quantile(count, 0.95) ** 2 / size
    half = np.sqrt(spread * p * (1 - p) + spread**2 / 4)
    low, high = (float((p + spread / 2 + side * half) / (1 + spread)) for side in (-1, 1))
    return Estimate(p, max(0.0, min(low, p)), min(1.0, max(high, p)))


def _ratio(top: Array, bottom: Array, clusters: Array) -> tuple[float, float, int]:
    """Return the ratio, its standard error and the number of clusters."""
    members = np.unique(clusters, return_inverse=True)[1]
    tops, bottoms = np.bincount(members, top), np.bincount(members, bottom)
    count, value = len(tops), tops.sum() / bottoms.sum()
    variance = np.sum((tops - value * bottoms) ** 2) * count / max(count - 1, 1)
    return float(value), float(np.sqrt(variance) / bottoms.sum()), count


def _quantile(count: int, level: float) -> float:
    """Return Student's t quantile for a two-sided interval from `count` clusters."""
    from scipy.special import stdtrit

    return float(stdtrit(max(count - 1, 1), (1 + level) / 2))
