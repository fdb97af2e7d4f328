"""Rows of features in their principal axes, where an angle tells how alike two are."""

from typing import Any

import numpy as np
import torch

from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Linear, logistic, standardisation

AXES, AXES_ROWS = 256, 5000


class Axes:
    """The leading principal axes of some rows, which may be sparse."""

    def __init__(self, rows: Any) -> None:
        self.projection, self.offset = _principal_axes(rows)
        self.points = self.project(rows)
        self.gram = gram_of(self.points)
        # Halfway to whitening: the leading axes, such as a voice's, no longer drown the rest.
        variances = self.gram.diagonal() / len(self.points)
        self.stretch = ((variances + 1e-3 * variances.mean() + 1e-12) ** -0.25).astype(np.float32)

    def project(self, rows: Any) -> Array:
        return np.asarray(rows @ self.projection - self.offset, np.float32)

    def fit(self, x: Any, y: Array, penalty: float) -> Linear:
        """Fit a logistic regression within the axes, which is quicker than on all the features."""
        points, (classes, numbers) = self.project(x), np.unique(y, return_inverse=True)
        centre = points.mean(0)
        weight, bias = logistic(torch.from_numpy(points - centre), torch.tensor(numbers), penalty)
        bias = bias - weight @ (centre + self.offset)
        return Linear((weight @ self.projection.T).astype("f4"), bias.astype("f4"), classes)

    def directions(self, points: Array) -> Array:
        """Turn projected rows to unit length, after half whitening."""
        points = points * self.stretch
        return np.asarray(points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12))


def gram_of(points: Array) -> Array:
    return np.asarray(points.T @ points, float)


def _principal_axes(rows: Any) -> tuple[Array, Array]:
    """Return a projection and an offset to subtract. Sparse rows keep their own scales."""
    from sklearn.utils.extmath import randomized_svd

    sample = rows[np.random.default_rng(0).permutation(rows.shape[0])[:AXES_ROWS]]
    mean, scale = np.asarray(sample.mean(0)).ravel(), np.ones(rows.shape[1])
    if isinstance(sample, np.ndarray):
        mean, scale = standardisation(sample)
        sample = ((sample - mean) / scale).astype(np.float32)
    count = min(AXES, rows.shape[1], max(1, rows.shape[0] // 4))
    projection = (randomized_svd(sample, count, n_iter=2, random_state=0)[2] / scale).T
    return np.ascontiguousarray(projection, np.float32), (mean @ projection).astype(np.float32)
