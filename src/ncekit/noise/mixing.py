"""Fitting mixtures to standardised rows."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from ncekit.noise.mixture import Mixture

COMPONENT_COUNTS = (1, 2, 4, 8, 16, 32, 64)
# Each of a bag's members sees this share of the rows, and at most this many.
SHARE, MAX_ROWS = 0.75, 6000
# The numbers in a member's covariances, which bound the time to fit and to score.
MAX_NUMBERS = 1 << 15
FLOOR = 1e-3
WIDE_SHARE, WIDE_VARIANCE = 0.002, 4.0


def fit_gaussian(rows: Tensor, floor: float = 1e-10) -> Mixture:
    """Fit one Gaussian by maximum likelihood, with `floor` added to its variances."""
    width = rows.shape[1]
    covariance = rows.T.cov(correction=0).reshape(1, width, width) + floor * torch.eye(width)
    return Mixture.of(rows.new_ones(1), rows.mean(0)[None], covariance)


@torch.no_grad()
def fit_mixture(rows: Tensor, rng: np.random.Generator) -> Mixture:
    """Fit a mixture by maximum likelihood, and choose the number of components by BIC."""

    def criterion(mixture: Mixture) -> float:
        size = sum(p.numel() for p in mixture.parameters())
        return float(mixture(rows).sum() - size * math.log(len(rows)) / 2)

    best = fit_gaussian(rows)
    for count in _counts_to_try(rows)[1:]:
        if criterion(candidate := _em(rows, count, 1e-6, 1e-4, rng)) <= criterion(best):
            break
        best = candidate
    return best


@torch.no_grad()
def fit_bag(rows: Tensor, members: int, rng: np.random.Generator, floor: float = FLOOR) -> Mixture:
    """Fit the mean of many mixtures, each to some of the rows (bagging).

    That is far better than the best one alone. The number of components doubles until rows that a
    member didn't see stop gaining from it.
    """
    gaussian, size = fit_gaussian(rows, floor / 100), min(round(SHARE * len(rows)), MAX_ROWS)
    rows = rows[rng.permutation(len(rows))[: 3 * MAX_ROWS]]
    orders = [rng.permutation(len(rows)) for _ in range(members)]
    _, mean, covariance = gaussian.moments()
    wide = Mixture.of(rows.new_ones(1), mean, WIDE_VARIANCE * covariance)
    bags: list[list[Mixture]] = []
    scores: list[float] = []
    for count in _counts_to_try(rows):
        bag = [_em(rows[order[:size]], count, floor, 1e-2, rng) for order in orders]
        unseen = rows.new_full((members, len(rows)), -math.inf)
        for logs, member, order in zip(unseen, bag, orders, strict=True):
            logs[order[size:]] = member(rows[order[size:]])
        voters = unseen.isfinite().sum(0)
        logs = unseen.logsumexp(0) - voters.log()
        logs = logs.logaddexp(wide(rows) + math.log(WIDE_SHARE))
        bags.append(bag)
        scores.append(float(logs[voters > 0].mean()))
        if len(scores) - np.argmax(scores) > 2 - (count > 4):
            break
    if (best := int(np.argmax(scores))) == 0:
        return gaussian
    # A whole bag has more voters than a row has here, and so can afford more components.
    chosen = [member for bag in bags[best : best + 2] for member in bag]
    shares = [(1 - WIDE_SHARE) / len(chosen)] * len(chosen)
    return Mixture.joined([*chosen, wide], [*shares, WIDE_SHARE])


def _counts_to_try(rows: Tensor) -> list[int]:
    """Return the numbers of components that the rows can support."""
    count, width = rows.shape
    most = max(1, min(count // (2 * _min_rows(width)), MAX_NUMBERS // width**2))
    return [components for components in COMPONENT_COUNTS if components <= most]


def _min_rows(width: int) -> int:
    """Return the fewest rows that a component may have.

    With fewer it would be a spike, and would hide the outlier that it sits on.
    """
    return max(6, width + 2)


def _em(
    rows: Tensor, count: int, floor: float, tolerance: float, rng: np.random.Generator
) -> Mixture:
    """Fit `count` components by expectation-maximisation, and drop those with too few rows."""
    if count == 1:
        return fit_gaussian(rows, floor / 100)
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    seed = int(rng.integers(2**32))
    em = GaussianMixture(count, reg_covar=floor, tol=tolerance, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        em.fit(rows.numpy())
    kept = em.weights_ >= min(_min_rows(rows.shape[1]) / len(rows), em.weights_.max())
    return Mixture.of(*(torch.tensor(x[kept]) for x in (em.weights_, em.means_, em.covariances_)))
