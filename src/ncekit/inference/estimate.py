"""Fitting an unnormalised model by NCE, with standard errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from ncekit.data.points import read_points
from ncekit.errors import InputError, warn
from ncekit.inference import sandwich
from ncekit.inference.diagnosis import FAIR_OVERLAP, diagnose, overlap
from ncekit.inference.family import Family
from ncekit.inference.newton import Solution, solve
from ncekit.inference.objective import NCEObjective, conditional_noise
from ncekit.inference.result import EstimateResult
from ncekit.noise import fitting
from ncekit.noise.base import Noise
from ncekit.noise.support import Box
from ncekit.settings.rules import Between, check
from ncekit.training.hardware import seeded

MAX_NUMBERS = 1 << 28
FLOW_SHARE = 1 / 3


@dataclass(frozen=True)
class _Fit:
    """A solved objective, with its noise and the words that describe that."""

    objective: NCEObjective
    solution: Solution
    noise: Noise | None
    description: str

    def overlap(self) -> float:
        return overlap(self.objective.mistakes(self.solution.theta))


def estimate(
    log_density: Callable[..., Tensor],
    initial_params: Any,
    data: Any,
    noise: Any = None,
    num_noise: int = 10,
    seed: int = 0,
    *,
    support: Any = None,
    log_z: float | None = None,
    conditional: bool = False,
) -> EstimateResult:
    """Fit a model that is known only up to its normalising constant Z, by NCE.

    Args:
        log_density: `(x, params) -> (n,)` in PyTorch, or a module `x -> (n,)`. Both get float64.
        initial_params: Numbers or a dict of them. None for a module, which holds them.
        data: Points (n, ...), a data frame, or a table's path.
        noise: A `torch.distributions` object, or "gaussian", "mixture", "flow" or "categorical" to
            fit one. Default: categorical for discrete columns, and for the others a Gaussian, or
            a mixture if a Gaussian is too easy to tell from the data.
        num_noise: Noise samples for each data point. More come closer to maximum likelihood.
        seed: Seeds the noise. The global generators are left alone.
        support: `(low, high)`, each None, a number, or one for each column.
        log_z: A value to hold log Z at, such as 0 for a model that normalises itself.
        conditional: Draw the noise around each point (Ceylan and Gutmann, 2018). Z stays unknown.

    Returns:
        An `EstimateResult`, with the parameters, their standard errors, log Z and a `summary()`.
            Its `notes` are also given as warnings.

    >>> data = np.random.default_rng(0).normal(3, 1, 1000)
    >>> result = estimate(lambda x, mean: -((x - mean) ** 2) / 2, 0.0, data)
    >>> bool(abs(result.params - 3) < 3 * result.standard_errors)
    True
    """
    check("num_noise", num_noise, Annotated[int, Between(1)])
    check("seed", seed, Annotated[int, Between(0)])
    check("log_z", log_z, Annotated[float | None, Between(-1e300)])
    if conditional and (noise is not None or log_z is not None):
        raise InputError("Conditional NCE makes its own noise and has no Z. Drop noise and log_z.")
    points = torch.from_numpy(read_points(data))
    if points.numel() * (1 + num_noise) > MAX_NUMBERS:
        raise InputError(
            f"The data and its noise would be over {MAX_NUMBERS:,} numbers. Lower num_noise."
        )
    rows = points.reshape(len(points), -1)
    family = Family(log_density, initial_params, points.shape[1:])
    box = Box.around(rows, support)

    def against(rows: Tensor, noise: Noise, description: str) -> _Fit:
        both = torch.cat([rows[:, None], noise.sample((len(rows), num_noise))], 1)
        with torch.no_grad():
            logs = noise.log_prob(both.flatten(0, 1)).view(both.shape[:2])
        if missed := int((~logs[:, 0].isfinite()).sum()):
            raise InputError(
                f"The noise doesn't cover the data: it has no density at {missed:,} points. Widen "
                "it, or leave it out to have it fitted."
            )
        return _solve(NCEObjective.of(family, both, box, logs, log_z), noise, description)

    with torch.enable_grad(), seeded(seed) as rng:
        if conditional:
            both = torch.cat([rows[:, None], conditional_noise(rows, num_noise, box)], 1)
            fit = _solve(NCEObjective.of(family, both, box, None, None), None, "around each point")
        elif noise is None:
            fit = against(*_fitted(rows, "gaussian", True, support, rng))
            if fit.overlap() < FAIR_OVERLAP and "Gaussian" in fit.description:
                other = against(*_fitted(rows, "mixture", True, support, rng))
                fit = max(fit, other, key=lambda x: (x.solution.converged, x.overlap()))
        elif isinstance(noise, str):
            check("noise", noise, fitting.Kind)
            kind: Any = "mixture" if noise == "auto" else noise
            fit = against(*_fitted(rows, kind, noise == "auto", support, rng))
        else:
            fit = against(rows, fitting.UserNoise(noise, points.shape[1:]), type(noise).__name__)
        result = _result(fit, support is not None)
    for note in result.notes:
        warn(note)
    return result


def _fitted(
    rows: Tensor, kind: fitting.Kind, find_discrete: bool, support: Any, rng: np.random.Generator
) -> tuple[Tensor, Noise, str]:
    """Fit noise, and return the rows left to estimate from, the noise and its description."""
    if kind == "flow":
        # A flow's own variance can't be counted, so it gets rows of its own and has none to count.
        aside, rest = rows[rng.permutation(len(rows))].tensor_split([round(FLOW_SHARE * len(rows))])
        noise = fitting.fit(aside, kind, find_discrete, support, rng)
        return rest, noise, f"{noise.describe()}, fitted to {len(aside):,} points set aside"
    noise = fitting.fit(rows, kind, find_discrete, support, rng)
    if sum(p.numel() for p in noise.parameters()) > sandwich.MAX_NOISE_PARAMETERS:
        return rows, noise.requires_grad_(False), f"{noise.describe()}, fitted, taken as fixed"
    return rows, noise, f"{noise.describe()}, fitted"


def _solve(objective: NCEObjective, noise: Noise | None, description: str) -> _Fit:
    try:
        return _Fit(objective, solve(objective), noise, description)
    except FloatingPointError as error:
        raise InputError(
            "The derivatives of log_density aren't finite. Start from other parameters, and keep "
            "sqrt and log away from 0, even in the unused side of torch.where."
        ) from error


def _result(fit: _Fit, bounded: bool) -> EstimateResult:
    """Add standard errors and notes to a fit. `bounded` says whether a support was given."""
    objective, solution, family = fit.objective, fit.solution, fit.objective.family
    size, theta, unidentified = len(family.start), solution.theta, solution.unidentified
    names = family.names() + ["log Z"] * (len(theta) - size)
    covariance = sandwich.covariance(objective, solution, fit.noise)
    covariance = covariance.masked_fill(unidentified | unidentified[:, None], math.nan)
    errors = covariance.diagonal().sqrt()

    notes = []
    if not solution.converged:
        notes.append(
            f"The optimiser hasn't converged after {solution.steps} steps, so the estimates and "
            "their errors can't be trusted. Try other initial parameters, and check that the "
            "model is smooth in them and that none can improve the fit without end."
        )
    if unidentified.any():
        which = [name for name, flat in zip(names, unidentified, strict=True) if flat]
        notes.append(
            f"Not identified: {', '.join(which[:12])}{', ...' * (len(which) > 12)}. Other values "
            "fit exactly as well, so these have no standard errors. Fix or remove one of them, or "
            "start elsewhere."
        )
    notes += diagnose(objective, objective.mistakes(theta), bounded)
    learned, unknown = len(theta) > size, objective.log_noise is None
    return EstimateResult(
        params=family.arrays(theta),
        standard_errors=family.arrays(errors),
        log_z=float(theta[-1]) if learned else objective.log_z,
        log_z_error=float(errors[-1]) if learned else None if unknown else 0.0,
        names=names,
        values=theta.numpy(),
        covariance=covariance.numpy(),
        converged=solution.converged,
        identified=not unidentified.any(),
        notes=notes,
        loss=solution.loss,
        module=family.fitted_module(theta),
        about={
            "Method": "conditional NCE" if unknown else "NCE",
            "Data points": f"{len(objective):,}",
            "Noise": f"{fit.description}; {objective.points.shape[1] - 1} for each point",
            "Loss": f"{solution.loss:.4f}",
            "Converged": f"{'yes' if solution.converged else 'NO'}, after {solution.steps} steps",
            "Covariance": "sandwich",
        },
    )
