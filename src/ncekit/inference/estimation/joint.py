"""Fitting the density of whole points, against one distribution of noise or against neighbours."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.inference.estimation import sandwich
from ncekit.inference.estimation.diagnosis import FAIR_OVERLAP, overlap
from ncekit.inference.estimation.family import Family
from ncekit.inference.estimation.fit import Fit
from ncekit.inference.estimation.newton import solve
from ncekit.inference.estimation.objective import Binary, Neighbours
from ncekit.noise import fitting
from ncekit.noise.base import Noise
from ncekit.noise.categorical import is_discrete, levels
from ncekit.noise.support import Box
from ncekit.settings.rules import check

FLOW_SHARE = 1 / 3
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
    def against(rows: Tensor, noise: Noise, description: str) -> Fit:
        points, logs = beside(rows, noise, count)
        objective = Binary(
            family=family, points=points, live=box.holds(points), log_noise=logs, log_z=log_z
        ).checked()
        return Fit(objective, solve(objective), description, _reach(points, box), noise)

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


def choose_noise(
    given: Any, rows: Tensor, shape: torch.Size, box: Box, rng: np.random.Generator
) -> tuple[Tensor, Noise, str]:
    """Return the rows left to estimate from, the noise and its description."""
    if given is not None and not isinstance(given, str):
        return rows, fitting.UserNoise(given, shape), type(given).__name__
    check("noise", given, fitting.Kind | None)
    kind: Any = {None: "gaussian", "auto": "mixture"}.get(given, given)
    how = kind, given in (None, "auto"), (box.low, box.high), rng
    if kind == "flow":
        # A flow's own variance can't be counted, so it gets rows of its own and has none to count.
        aside, rest = rows[rng.permutation(len(rows))].tensor_split([round(FLOW_SHARE * len(rows))])
        noise = fitting.fit(aside, *how)
        return rest, noise, f"{noise.describe()}, fitted to {len(aside):,} points set aside"
    noise = fitting.fit(rows, *how)
    if sum(p.numel() for p in noise.parameters()) > sandwich.MAX_NOISE_PARAMETERS:
        return rows, noise.requires_grad_(False), f"{noise.describe()}, fitted, taken as fixed"
    return rows, noise, f"{noise.describe()}, fitted"


def beside(rows: Tensor, noise: Noise, count: int) -> tuple[Tensor, Tensor]:
    """Put `count` draws after each row. Also return the noise's log-density at them all."""
    points = torch.cat([rows[:, None], noise.sample((len(rows), count))], 1)
    with torch.no_grad():
        logs = noise.log_prob(points.flatten(0, 1)).view(points.shape[:2])
    if missed := int((~logs[:, 0].isfinite()).sum()):
        raise InputError(
            f"The noise doesn't cover the data: it has no density at {missed:,} points. Widen "
            "it, or leave it out to have it fitted."
        )
    return points, logs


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
