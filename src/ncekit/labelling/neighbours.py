"""Nearest neighbours by cosine, in memory and time that grow with the number of rows."""

import numpy as np
import torch

from ncekit.evaluation.intervals import Array

CANDIDATES, CELL, TILE = 10_000, 400, 1 << 23


def nearest(queries: Array, keys: Array, count: int) -> Array:
    """Find the `count` keys that have the largest product with each query, the largest first."""
    tiles = torch.from_numpy(queries).split(max(1, TILE // len(keys)))
    return torch.cat([(x @ torch.from_numpy(keys).T).topk(count).indices for x in tiles]).numpy()


def neighbours(rows: Array, count: int) -> Array:
    """Find each unit-length row's `count` nearest other rows, as (rows, count), the nearest first.

    Up to `CANDIDATES` rows, the search is exact. More are put into cells by k-means, and a row is
    compared with about that many, from the cells around its own.
    """
    cells, centres = _cells(rows)
    order, sizes = cells.argsort(kind="stable"), np.bincount(cells, minlength=len(centres))
    members, found = np.split(order, sizes.cumsum()[:-1]), np.zeros((len(rows), count + 1), int)
    for cell in np.flatnonzero(sizes):
        around = (-centres @ centres[cell]).argsort(kind="stable")
        around = np.append(cell, around[around != cell])
        around = around[: sizes[around].cumsum().searchsorted(CANDIDATES) + 1]
        # Only a crowd of copies overfills a cell, and any of those will do.
        keys = np.concatenate([members[x] for x in around])[: 2 * CANDIDATES]
        found[members[cell]] = keys[nearest(rows[members[cell]], rows[keys], count + 1)]
    # Among copies, a row needn't be its own nearest.
    others = (found == np.arange(len(rows))[:, None]).argsort(1, kind="stable")[:, :count]
    return np.take_along_axis(found, others, 1)


def _cells(rows: Array) -> tuple[Array, Array]:
    """Return each row's cell, and the cells' centres."""
    if len(rows) <= CANDIDATES:
        return np.zeros(len(rows), int), rows[:1]
    sample = rows[np.random.default_rng(0).permutation(len(rows))[: 2 * CANDIDATES]]
    centres = sample[: len(rows) // CELL].copy()
    for _ in range(5):
        np.add.at(centres, nearest(sample, centres, 1)[:, 0], sample)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12
    return nearest(rows, centres, 1)[:, 0], centres
