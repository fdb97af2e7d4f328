"""Averages that stand in for samples, so that a model can compare with data without holding it."""

import torch
from torch import Tensor

GROUP = 4
"""The samples in an average."""


def blend(
    rows: Tensor,
    count: int,
    *,
    size: int = GROUP,
    times: Tensor | None = None,
    gap: float = 1,
) -> Tensor:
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
    times = torch.arange(len(rows), device=rows.device) if times is None else times
    anchors = ((torch.arange(count, device=rows.device) + 0.5) * len(rows) / count).long()
    distances = torch.cdist(rows[anchors].float(), rows.float())
    totals, counts = rows.new_zeros(count, rows.shape[1]), rows.new_zeros(count, 1)
    for _ in range(size):
        least, nearest = distances.min(1)
        is_found = least.isfinite()[:, None]
        totals, counts = totals + is_found * rows[nearest], counts + is_found
        distances.masked_fill_((times - times[nearest, None]).abs() < gap, torch.inf)
    means = totals / counts.clamp(min=1)
    return means[means.sum(1).argsort()]
