"""The estimate's covariance, H⁻¹ Var(ψ) H⁻¹ / n, which holds even if the model is wrong."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ncekit.inference.estimation.derivatives import gradient, hessian, jacobian
from ncekit.inference.estimation.newton import Solution
from ncekit.inference.estimation.objective import Objective
from ncekit.noise.base import Noise

MAX_NOISE_PARAMETERS = 1500


def score_variance(objective: Objective, solution: Solution, noise: Noise | None) -> Tensor:
    """Compute Var(ψ), along the solution's axes.

    ψ is the loss's gradient from one data point and its noise samples. A point also moves noise
    that was fitted to it, and that moves the mean of ψ. That term vanishes for a right model, but a
    wrong model's intervals are too narrow without it.
    """
    theta = solution.theta.clone().requires_grad_()
    params = [] if noise is None else [p for p in noise.parameters() if p.requires_grad]
    scores, couplings = [], []
    for rows in objective.pieces():
        margins = objective.margins(theta, rows)
        wrong, moves = objective.errors(margins)[..., None], jacobian(margins, theta)
        scores.append(-(wrong * moves).sum(1))
        if noise is not None and params:
            # How ψ responds to log p_noise: in the logit, and for noise also in where it falls.
            response = -wrong * moves * torch.cat([1 - wrong[:, :1], wrong[:, 1:]], 1)
            logs = noise.log_prob(objective.points[rows].flatten(0, 1))
            weights = response.flatten(0, 1).T
            couplings.append(torch.stack([gradient(logs, params, x) for x in weights]))
    psi = torch.cat(scores)
    if noise is not None and params:
        coupling = torch.stack(couplings).sum(0) / len(objective)
        psi += _noise_term(noise, params, objective.points[:, 0], coupling)
    psi = (psi - psi.mean(0)) @ solution.axes
    return psi.T @ psi / max(1, len(psi) - len(solution.curvatures))


def covariance(solution: Solution, variance: Tensor, count: int) -> Tensor:
    """Compute the covariance of the estimate from `count` points, with NaN where not identified."""
    bread, flat = solution.axes / solution.curvatures, solution.unidentified
    return (bread @ variance @ bread.T / count).masked_fill(flat | flat[:, None], torch.nan)


def _noise_term(noise: Noise, params: Sequence[Tensor], data: Tensor, coupling: Tensor) -> Tensor:
    """Return each point's effect on ψ through the fitted noise, s(x)ᵀ I⁻¹ couplingᵀ.

    Here s is the noise's score, and I its observed information.
    """
    logs = noise.log_prob(data)
    information = -hessian(logs.mean(), params)
    directions = coupling @ torch.linalg.pinv(information, rtol=1e-9, hermitian=True)
    weights = torch.zeros_like(logs, requires_grad=True)
    weighted = gradient(logs, params, weights, graph=True)
    return torch.stack([gradient(weighted, [weights], x) for x in directions], 1)
