"""Fitting the density of an outcome given covariates, by ranking NCE (Ma and Collins, 2018)."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.nce.estimation.candidates import Candidates, Range, all_values, lattice
from ncekit.nce.estimation.family import Family
from ncekit.nce.estimation.fit import Fit
from ncekit.nce.estimation.folds import beside, choose_noise
from ncekit.nce.estimation.newton import solve
from ncekit.nce.estimation.objective import Ranking, chances
from ncekit.nce.estimation.observations import Observations
from ncekit.nce.noise.support import Box

EFFORTS, CANDIDATES, LISTED, CHEAP_POINTS, MAX_POINTS = (1, 4, 16), 48, 128, 1 << 19, 1 << 23
"""There are more candidates, up to so many in all, while more would change the fit."""
CROWDED, AT_EDGE, UNEVEN = 0.1, 1e-5, 0.01
"""What asks for more: the mean probability of the real outcome among draws, the highest of a last
value in a list, and the usual difference between the two halves of a lattice."""
WIDENINGS = (4096, 512, 64, 8)


def fit_regression(
    family: Family,
    data: Observations,
    noise: Any,
    count: int,
    stated: Box | None,
    rng: np.random.Generator,
) -> Fit:
    assert data.covariates is not None
    rows, x = data.rows, data.covariates
    if (rows == rows[0]).all():
        raise InputError("The outcome is the same in every row, so there is nothing to fit.")
    if noise == "flow":
        raise InputError("A flow can't be the noise with covariates. Leave the noise out.")
    most = max(count + 1, MAX_POINTS // len(rows))
    sizes = [min(max(count + 1, CANDIDATES) * effort, most) for effort in EFFORTS]
    if noise is None and rows.shape[1] == 1:
        span = Range.of(rows[:, 0], stated or _own_bounds(family, data), data.levels is not None)
        return _by_default(family, rows[:, 0], x, span, sizes, most)
    box, fit = stated or Box.around(rows, None), None
    _, folds, words = choose_noise(noise, rows, family.shape, box, rng)
    for size in dict.fromkeys(sizes if noise is None else [count + 1]):
        points, logs = beside(rows, folds, size - 1)
        fit = _solved(
            family, x, Candidates(points, logs, box.holds(points), words), Range(box), fit
        )
        if not fit.solution.converged or chances(fit.mistakes)[:, 0].mean() < CROWDED:
            break
    assert fit
    return fit


def _by_default(
    family: Family, y: Tensor, x: Tensor, span: Range, sizes: list[int], most: int
) -> Fit:
    """Candidates that lie close to the data don't show a model that starts far off the way back.

    So a fit that gets lost is tried again, on lattices that close in from far wider.
    """

    def attempt(start: Fit | None) -> Fit:
        return _by_list(family, y, x, span, most, start) or _by_lattice(
            family, y, x, span, sizes, start
        )

    if (fit := attempt(None)).solution.is_sound or span.listed is not None:
        return fit
    near, unbounded = None, Range(Box.around(y[:, None], None), is_whole=span.is_whole)
    with suppress(InputError):
        for widening in WIDENINGS:
            found = lattice(y, x, unbounded, CANDIDATES, None, widening)
            near = _solved(family, x, found, span, near)
        return again if (again := attempt(near)).solution.is_sound else fit
    return fit


def _by_list(
    family: Family, y: Tensor, x: Tensor, span: Range, most: int, fit: Fit | None
) -> Fit | None:
    """Go on from `fit`, if there is one. Return None if the values are too many to list."""
    cheap = min(CHEAP_POINTS // len(y), LISTED * EFFORTS[-1])
    for effort in EFFORTS:
        values = span.every(y, effort, min(max(LISTED * effort, cheap), most))
        if values is None:
            return None
        fit = _solved(family, x, found := all_values(y, values), span, fit)
        ends = values[[0, -1]][torch.cat([values[:1] > span.box.low, values[-1:] < span.box.high])]
        at_ends = chances(fit.mistakes) * torch.isin(found.points[..., 0], ends)
        if not fit.solution.converged or at_ends.max() < AT_EDGE:
            break
    assert fit
    return replace(fit, is_exact=True)


def _by_lattice(
    family: Family, y: Tensor, x: Tensor, span: Range, sizes: list[int], fit: Fit | None
) -> Fit:
    """Before a lattice grows, it is laid again where the fitted model has its mass."""
    last = None
    for size in [sizes[0], *dict.fromkeys(sizes)]:
        fit = _solved(family, x, found := lattice(y, x, span, size + size % 2, last), span, fit)
        last = found, (odds := chances(fit.mistakes))
        if not fit.solution.converged:
            break
        if (2 * odds[:, ::2].sum(1) - 1).square().mean().sqrt() < UNEVEN:
            return replace(fit, is_exact=True)
        if not fit.solution.is_sound:  # It may be lost, and would lead the next lattice astray.
            break
    assert fit
    return replace(fit, falls_short=fit.solution.is_sound)


def _solved(family: Family, x: Tensor, found: Candidates, span: Range, last: Fit | None) -> Fit:
    objective = Ranking(
        family=family, points=found.points, live=found.live, log_noise=found.log_noise, covariates=x
    )
    try:
        objective = objective.checked()
    except InputError:
        raise
    except (IndexError, ValueError, RuntimeError) as error:
        raise InputError(
            f"log_density failed on outcomes beyond the data's own ({str(error)[:120]}). If the "
            "outcome is bounded, state support=(low, high). With torch.distributions, you can "
            "pass validate_args=False."
        ) from error
    solution = solve(objective, last.solution.theta if last else None)
    return Fit(objective, solution, found.description, span.box, is_whole=span.is_whole)


@torch.no_grad()
def _own_bounds(family: Family, data: Observations) -> Box | None:
    """Return no bounds, or 0, if the model falls off by itself on both sides. It needs no guess."""
    assert data.covariates is not None
    y, x = data.rows[:100], data.covariates[:100]
    far = (100 + 10 * (data.rows.max() - data.rows.min())).round()
    usual = family(y.clone(), family.start, x)

    def drop_at(values: Tensor) -> Tensor:
        with suppress(IndexError, ValueError, RuntimeError):
            return (usual - family(values, family.start, x)).nan_to_num(torch.inf, torch.inf)
        return torch.full_like(usual, torch.inf if values.min() < 0 else 0)

    if min(drop_at(y + far).min(), drop_at(y - far).min()) < 30:
        return None
    is_count = not (data.rows % 1).any() and data.rows.min() >= 0
    return Box.around(
        data.rows, (0 if is_count and drop_at(0 * y - 1).isinf().all() else None, None)
    )
