"""A 2-D map of embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ncekit.evaluation.intervals import Array

MAX_POINTS, MIN_POINTS = 400, 8


@dataclass(frozen=True)
class Map:
    """Points, each with a name or a number to colour it by."""

    x: list[float]
    y: list[float]
    colours: list[str | float]


def make_map(embeddings: Any, colours: Array) -> Map | None:
    """t-SNE of a sample of the rows, or None if too few of them differ."""
    from sklearn.manifold import TSNE

    rows = np.sort(np.random.default_rng(0).permutation(embeddings.shape[0])[:MAX_POINTS])
    if isinstance(x := embeddings[rows], np.ndarray):
        x = np.nan_to_num(x.astype(float))
        x = (x - x.mean(0)) / (x.std(0) + 1e-4)
    else:  # Sparse rows are placed by their likeness to each other.
        x = (x @ x.T).toarray()
    if x.shape[1] < 2 or len(np.unique(x.round(2), axis=0)) < MIN_POINTS:
        return None
    tsne = TSNE(perplexity=min(20, len(x) / 4), max_iter=400, angle=0.8, random_state=0)
    points = tsne.fit_transform(x).astype(float).round(2)
    return Map(points[:, 0].tolist(), points[:, 1].tolist(), colours[rows].tolist())
