"""Averages that stand in for samples, so that a model can compare with data without holding it."""

import numpy as np

from ncekit.evaluation.intervals import Array

GROUP = 4
"""The samples in an average."""


def blend(
    rows: Array,
    count: int,
    *,
    size: int = GROUP,
    times: Array | None = None,
    gap: float = 1,
) -> Array:
    """Return `count` means of rows that are alike, in an order that tells nothing of theirs.

    This is microaggregation. Each mean is of one of `count` evenly spaced rows and of those
    nearest to it.

    Args:
        rows: (n, width).
        count: How many means to make.
        size: The rows in each, or as many as there are.
        times: When each row occurred, (n,). Default: 0, 1, 2 and so on.
        gap: The least time between two rows of a mean. Neighbours in time are one sample twice.

    Returns:
        (count, width).
    """
    times = np.arange(len(rows)) if times is None else times
    anchors = ((np.arange(count) + 0.5) * len(rows) / count).astype(int)
    centred = rows - rows.mean(0)
    # These are squared, and lack the anchor's own square, which changes no order.
    distances = np.square(centred).sum(1) - 2 * centred[anchors] @ centred.T
    totals, counts = np.zeros_like(rows[anchors]), np.zeros((count, 1), rows.dtype)
    for _ in range(size):
        nearest = distances.argmin(1)
        is_found = np.isfinite(distances[np.arange(count), nearest])[:, None]
        totals, counts = totals + is_found * rows[nearest], counts + is_found
        distances[np.abs(times - times[nearest, None]) < gap] = np.inf
    means = totals / counts.clip(1)
    return np.asarray(means[means.sum(1).argsort()])
