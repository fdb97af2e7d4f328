"""The estimate's covariance, H⁻¹ Var(ψ) H⁻¹ / n, which holds even if the model is wrong."""

import torch
from torch import Tensor

from ncekit.inference.derivatives import gradient, hessian, jacobian
from ncekit.inference.newton import Solution
from ncekit.inference.objective import NCEObjective
from ncekit.noise.base import Noise

MAX_NOISE_PARAMETERS = 1500


def fitted_parameters(noise: Noise | None) -> list[Tensor]:
    return [] if noise is None else [p for p in noise.parameters() if p.requires_grad]


def covariance(contest: NCEObjective, solution: Solution, noise: Noise | None) -> Tensor:
    """ψ is the loss's gradient from one data point and its noise samples.

    A point also moves noise that was fitted to it, and that moves the mean of ψ. That term
    vanishes for a right model, but a wrong model's intervals are too narrow without it.
    """
    theta, own = solution.theta.clone().requires_grad_(), fitted_parameters(noise)
    scores, pulls = [], []
    for rows in contest.pieces():
        margins = contest.margins(theta, rows)
        wrong, moves = (-margins.detach()).sigmoid()[..., None], jacobian(margins, theta)
        scores.append(-(wrong * moves).sum(1))
        if noise is not None and own:
            # How ψ answers to log p_noise: in the logit, and for noise also in where it falls.
            answers = -wrong * moves * torch.cat([1 - wrong[:, :1], wrong[:, 1:]], 1)
            logs = noise.log_prob(contest.points[rows].flatten(0, 1))
            pulls.append(torch.stack([gradient(logs, own, x) for x in answers.flatten(0, 1).T]))
    psi = torch.cat(scores)
    if noise is not None and own:
        psi += _through_noise(noise, contest.points[:, 0], torch.stack(pulls).sum(0) / len(contest))
    influence = (psi - psi.mean(0)) @ solution.axes / solution.curvatures @ solution.axes.T
    return influence.T @ influence / (len(psi) * max(1, len(psi) - len(solution.curvatures)))


def _through_noise(noise: Noise, data: Tensor, pull: Tensor) -> Tensor:
    """s(x)ᵀ I⁻¹ pullᵀ for each point, with s the noise's score and I its observed information."""
    own, logs = fitted_parameters(noise), noise.log_prob(data)
    information = -hessian(logs.mean(), own)
    directions = pull @ torch.linalg.pinv(information, rtol=1e-9, hermitian=True)
    weights = torch.zeros_like(logs, requires_grad=True)
    pulled = gradient(logs, own, weights, graph=True)
    return torch.stack([gradient(pulled, [weights], x) for x in directions], 1)
