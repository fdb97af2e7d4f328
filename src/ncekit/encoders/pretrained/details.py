"""Small details of photos that are all alike, as those of an inspection line are.

A scratch is one of hundreds of patches, so their mean loses it. Here a Gaussian is fitted to the
patches of some of the photos, as in PaDiM (Defard et al., 2020), and a photo is summed up by the
patches that lie furthest from it.
"""

import math
from typing import Any

import numpy as np

from ncekit.data.recordings import Floats

POWER = 6
"""Of a patch's squared distance, to give its weight. The few furthest have nearly all of it."""


def fit_whitening(states: Floats) -> Floats:
    """Map states (images, tokens, width) to (1 + width, width): a mean, above a matrix.

    The covariance is shrunk half-way to a sphere, so that rare noise doesn't count as a detail.
    """
    patches = _patches(states).reshape(-1, states.shape[2])
    values, axes = np.linalg.eigh(np.cov(patches.T))
    matrix = axes / np.sqrt(values + values.mean() + 1e-6) @ axes.T
    return np.vstack([patches.mean(0, np.float64), matrix], dtype=np.float32)


def pool_details(states: Any, whitening: Any) -> Any:
    """Map (images, tokens, width) to (images, width): the mean of the unusual patches, whitened.

    It takes arrays, or tensors for an export.
    """
    patches = (_patches(states) - whitening[0]) @ whitening[1:]
    squares = (patches * patches).sum(2)[..., None] + 1e-12
    weights = (squares / squares.mean(1)[:, None]) ** POWER
    return (weights * patches).sum(1) / weights.sum(1)


def variety(vectors: Floats) -> float:
    """Return the share of the energy of (images, width) in which they differ, from 0 to 1."""
    return float(vectors.var(0, ddof=1).sum() / np.square(vectors).mean(0).sum())


def _patches(states: Any) -> Any:
    """Keep the square of patches, without the tokens before it, and give them all one size."""
    patches = states[:, -(math.isqrt(int(states.shape[1])) ** 2) :]
    centred = patches - patches.mean(2)[..., None]
    return centred / ((centred * centred).mean(2)[..., None] + 1e-5) ** 0.5
