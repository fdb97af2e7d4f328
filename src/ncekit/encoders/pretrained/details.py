"""Small details of photos that are all alike, as those of an inspection line are.

A scratch is one of hundreds of patches, so their mean loses it. Here a Gaussian is fitted to the
patches of some of the photos, as in PaDiM (Defard et al., 2020), and a photo is summed up by the
patches that lie furthest from it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

POWER = 6
"""Of a patch's squared distance, to give its weight. The few furthest have nearly all of it."""


def fit_whitening(states: Tensor) -> Tensor:
    """Map states (images, tokens, width) to (1 + width, width): a mean, above a matrix.

    The covariance is shrunk half-way to a sphere, so that rare noise doesn't count as a detail.
    """
    patches = _patches(states).flatten(0, 1)
    covariance = torch.cov(patches.T).double()
    values, axes = torch.linalg.eigh(covariance)
    matrix = axes / (values + values.mean() + 1e-6).sqrt() @ axes.T
    return torch.cat([patches.mean(0, keepdim=True), matrix.float()])


def pool_details(states: Tensor, whitening: Tensor) -> Tensor:
    """Map (images, tokens, width) to (images, width): the mean of the unusual patches, whitened."""
    patches = (_patches(states) - whitening[0]) @ whitening[1:]
    weights = (POWER * (patches.square().sum(2, keepdim=True) + 1e-12).log()).softmax(1)
    return (weights * patches).sum(1)


def variety(vectors: Tensor) -> Tensor:
    """Return the share of the energy of (images, width) in which they differ, from 0 to 1."""
    return vectors.var(0).sum() / vectors.square().mean(0).sum()


def _patches(states: Tensor) -> Tensor:
    """Keep the square of patches, without the tokens before it, and give them all one size."""
    tokens, width = map(int, states.shape[1:])
    return F.layer_norm(states[:, -(math.isqrt(tokens) ** 2) :], (width,))
