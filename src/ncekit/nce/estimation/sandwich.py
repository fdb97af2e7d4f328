"""The estimate's covariance, H⁻¹ Var(ψ) H⁻¹ / n, which holds even if the model is wrong."""

import torch
from torch import Tensor

from ncekit.nce.estimation.derivatives import gradient, hessian, jacobian
from ncekit.nce.estimation.fit import Fit
from ncekit.nce.estimation.folds import Fold
from ncekit.nce.estimation.newton import Solution

MAX_NOISE_PARAMETERS, ROWS_A_NOISE_PARAMETER = 1500, 10


def score_variance(fit: Fit) -> Tensor:
    """Compute Var(ψ), along the solution's axes.

    ψ is the loss's gradient from one data point and its noise samples. A point also moves the
    noise of the other folds, and that moves their ψ. Where the noise has too many parameters to
    measure that, the variance of the data's own errors is counted twice, which bounds its effect
    on a right model: two points move each other's noise alike.
    """
    objective, solution = fit.objective, fit.solution
    theta, scores, data_scores = solution.theta.clone().requires_grad_(), [], []
    for rows in objective.pieces():
        margins = objective.margins(theta, rows)
        terms = -objective.errors(margins)[..., None] * jacobian(margins, theta)
        scores.append(terms.sum(1))
        data_scores.append(terms[:, 0].sum(0))
    psi, shared = torch.cat(scores), theta.new_zeros(len(solution.curvatures))
    crossed = [fold for fold in fit.folds if fold.fitted_to is not None]
    size = max((sum(p.numel() for p in x.noise.parameters()) for x in crossed), default=0)
    if size <= min(len(objective) / ROWS_A_NOISE_PARAMETER, MAX_NOISE_PARAMETERS):
        for fold in crossed:
            psi[fold.fitted_to] += _noise_term(fit, fold)
    elif (errors := fit.mistakes[:, 0]).any():
        shared = torch.stack(data_scores).sum(0) / errors.sum() * errors.std() @ solution.axes
    psi = (psi - psi.mean(0)) @ solution.axes
    return psi.T @ psi / max(1, len(psi) - len(solution.curvatures)) + shared.outer(shared)


def covariance(solution: Solution, variance: Tensor, count: int, unknown: Tensor) -> Tensor:
    """Compute the covariance of the estimate from `count` points.

    A variance is infinite where it is `unknown`, and NaN where the parameter isn't identified.
    """
    bread, void = solution.axes / solution.curvatures, solution.unidentified | unknown
    matrix = (bread @ variance @ bread.T / count).masked_fill(void | void[:, None], torch.nan)
    return matrix.masked_fill((unknown & ~solution.unidentified).diag(), torch.inf)


def _noise_term(fit: Fit, fold: Fold) -> Tensor:
    """Return the effect on the fold's summed ψ of each point that its noise was fitted to.

    It is s(x)ᵀ I⁻¹ couplingᵀ, where s is the noise's score, and I its observed information.
    """
    objective, params = fit.objective, list(fold.noise.parameters())
    theta, couplings = fit.solution.theta.clone().requires_grad_(), []
    for rows in filter(len, (fold.rows[piece] for piece in objective.pieces())):
        margins = objective.margins(theta, rows)
        wrong, moves = objective.errors(margins)[..., None], jacobian(margins, theta)
        # How ψ responds to log p_noise: in the logit, and for noise also in where it falls.
        response = -wrong * moves * torch.cat([1 - wrong[:, :1], wrong[:, 1:]], 1)
        logs = fold.noise.log_prob(objective.points[rows].flatten(0, 1))
        couplings.append(torch.stack([gradient(logs, params, x) for x in response.flatten(0, 1).T]))
    logs = fold.noise.log_prob(objective.points[fold.fitted_to, 0])
    inverse = torch.linalg.pinv(-hessian(logs.sum(), params), rtol=1e-9, hermitian=True)
    weights = torch.zeros_like(logs, requires_grad=True)
    weighted = gradient(logs, params, weights, graph=True)
    directions = torch.stack(couplings).sum(0) @ inverse
    return torch.stack([gradient(weighted, [weights], x) for x in directions], 1)
