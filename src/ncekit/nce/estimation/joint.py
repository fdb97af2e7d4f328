"""Fitting the density of whole points, against one distribution of noise or against neighbours."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.nce.estimation.diagnosis import FAIR_OVERLAP, overlap
from ncekit.nce.estimation.family import Family
from ncekit.nce.estimation.fit import Fit
from ncekit.nce.estimation.folds import Fold, beside, choose_noise
from ncekit.nce.estimation.newton import solve
from ncekit.nce.estimation.objective import Binary, Neighbours
from ncekit.nce.noise.categorical import is_discrete, levels
from ncekit.nce.noise.support import Box

# Conditional noise, in standard deviations. A step of about one deviation in all is efficient.
STRIDE = 1.0


def fit_joint(
    family: Family,
    rows: Tensor,
    noise: Any,
    count: int,
    box: Box,
    log_z: float | None,
    rng: np.random.Generator,
) -> Fit:
    def against(rows: Tensor, folds: list[Fold], description: str) -> Fit:
        points, logs = beside(rows, folds, count)
        objective = Binary(
            family=family, points=points, live=box.holds(points), log_noise=logs, log_z=log_z
        ).checked()
        return Fit(objective, solve(objective), description, _reach(points, box), folds)

    fit = against(*choose_noise(noise, rows, family.shape, box, rng))
    if noise is None and overlap(fit.mistakes) < FAIR_OVERLAP and "Gaussian" in fit.description:
        other = against(*choose_noise("auto", rows, family.shape, box, rng))
        return max(fit, other, key=lambda x: (x.solution.converged, overlap(x.mistakes)))
    return fit


def fit_neighbours(family: Family, rows: Tensor, count: int, box: Box) -> Fit:
    points = torch.cat([rows[:, None], _around(rows, count, box)], 1)
    live = box.holds(points)
    objective = Neighbours(family=family, points=points, live=live, log_noise=0.0 * live).checked()
    return Fit(objective, solve(objective), "around each point", _reach(points, box))


def _reach(points: Tensor, box: Box) -> Box:
    """Where the noise is discrete, Z is a sum over its range."""
    drawn = points[:1000, 1:].flatten(0, 1)
    discrete = torch.tensor([is_discrete(column) for column in drawn.T])
    ends = points.amin((0, 1)), points.amax((0, 1))
    return Box(ends[0].where(discrete, box.low), ends[1].where(discrete, box.high))


def _around(rows: Tensor, count: int, box: Box) -> Tensor:
    """Draw noise around each point, (n, count, columns), as likely from y to x as from x to y.

    Continuous columns take a Gaussian step, and one discrete column takes another level.
    """
    discrete = torch.tensor([is_discrete(column) for column in rows.T])
    scale = STRIDE * rows.std(0) * ~discrete / math.sqrt(max(1, int((~discrete).sum())))
    points = box.reflect(rows[:, None] + scale * torch.randn(len(rows), count, len(scale)))
    points[..., discrete] = rows[:, None, discrete]
    changed = torch.randint(max(1, int(discrete.sum())), points.shape[:2])
    for number, place in enumerate(discrete.nonzero()[:, 0]):
        column, values = points[..., place], levels(rows[:, place])
        ahead = torch.randint(1, max(2, len(values)), column.shape)
        other = values[(torch.searchsorted(values, column.contiguous()) + ahead) % len(values)]
        points[..., place] = other.where(changed == number, column)
    return points
