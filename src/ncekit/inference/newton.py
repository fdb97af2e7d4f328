"""Minimising a contest's loss to convergence, whatever the units of the parameters."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.inference.derivatives import gradient, hessian, jacobian
from ncekit.inference.objective import NCEObjective

# Newton's steps cost two passes a parameter, so a larger model comes close by L-BFGS first.
FEW = 12
MAX_STEPS, MAX_PASSES, LBFGS_STEPS = 200, 3000, 1000
# Converged: a full step would change the margins by less than this.
TOLERANCE = 1e-6
# A direction that moves the margins less than this, relative to its parts, doesn't move them.
FLAT = 1e-10
LinAlgError: type[Exception] = vars(torch.linalg)["LinAlgError"]


@dataclass(frozen=True)
class Solution:
    theta: Tensor
    loss: float
    converged: bool
    steps: int
    axes: Tensor
    """(parameters, rank): the Hessian's eigenvectors, scaled to move the margins by 1."""
    curvatures: Tensor
    idle: Tensor
    """(parameters,): whether it can change, perhaps with others, and leave all margins alone."""


def solve(contest: NCEObjective) -> Solution:
    """Newton's method in a trust region, whose radius is measured in the margins' change."""
    theta, radius, steps = contest.start(), 1.0, 0
    if len(theta) > FEW:
        theta = _approach(contest, theta)
    loss = _loss(contest, theta)
    radius = max(1.0, loss / contest.points.shape[1])
    while True:
        slope, curvature, metric = _derivatives(contest, theta)
        basis, idle = _whiten(metric)
        curvatures, rotation = torch.linalg.eigh(basis.T @ curvature @ basis)
        axes = basis @ rotation
        downhill, bends = -slope @ axes, curvatures.abs()
        # On the way to infinity, the slope is lost in rounding and the curvature nears 0.
        converged = bool((downhill / bends).norm() < TOLERANCE and (curvatures > FLAT).all())
        stuck = radius < TOLERANCE / 100 or steps >= min(MAX_STEPS, MAX_PASSES // len(theta) + 2)
        if converged or stuck:
            return Solution(theta, loss, converged, steps, axes, curvatures, idle)
        steps += 1
        while radius >= TOLERANCE / 100:
            step = _within(downhill, bends, radius)
            promised = float(downhill @ step - bends @ step**2 / 2)
            gained = loss - (new := _loss(contest, theta + axes @ step))
            if gained > promised / 10 or (promised < 1e-13 * loss and gained > -1e-13 * loss):
                theta, loss = theta + axes @ step, new
                radius = max(radius, 3 * float(step.norm())) if gained > promised / 2 else radius
                break
            radius = min(radius, float(step.norm().nan_to_num(radius))) / 4


def _within(downhill: Tensor, bends: Tensor, radius: float) -> Tensor:
    """Newton's step, damped until it is no longer than `radius`."""
    dampings = downhill.norm() / radius * 2.0 ** torch.arange(-40, 1, dtype=torch.float64)
    steps: Tensor = downhill / (bends + dampings[:, None])
    return steps[int((steps.norm(dim=1) > radius).sum().clamp(max=40))]


def _whiten(metric: Tensor) -> tuple[Tensor, Tensor]:
    """Directions that each move the margins by 1, and the parameters that those can't pin down."""
    scale = metric.diagonal().sqrt()
    scale = scale.where(scale > 0, 1)
    values, vectors = torch.linalg.eigh(metric / scale / scale[:, None])
    flat = values < FLAT
    basis = vectors[:, ~flat] / values[~flat].sqrt() / scale[:, None]
    return basis, vectors[:, flat].norm(dim=1) > 1e-4


def _piece_loss(margins: Tensor, count: int) -> Tensor:
    return -F.logsigmoid(margins).sum() / count


@torch.no_grad()
def _loss(contest: NCEObjective, theta: Tensor) -> float:
    try:
        pieces = (contest.margins(theta, rows) for rows in contest.pieces())
        total = sum(float(_piece_loss(margins, len(contest))) for margins in pieces)
    except (ValueError, LinAlgError):  # Such as a negative scale: step back.
        return math.inf
    return total if math.isfinite(total) else math.inf


def _derivatives(contest: NCEObjective, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The loss's gradient and Hessian, and the mean square of the margins' gradient."""
    theta, size = theta.clone().requires_grad_(), len(theta)
    slope, (curvature, metric) = theta.new_zeros(size), theta.new_zeros(2, size, size)
    for rows in contest.pieces():
        margins = contest.margins(theta, rows)
        moves = jacobian(margins, theta).flatten(0, 1)
        slope -= (-margins.detach()).sigmoid().flatten() @ moves / len(contest)
        curvature += hessian(_piece_loss(margins, len(contest)), [theta])
        # Far out in the noise, a margin can move wildly and still cost nothing.
        moves *= (1 + margins.detach().flatten().clamp(min=0)).reciprocal()[:, None]
        metric += moves.T @ moves / contest.live.numel()
    if not (slope.sum() + curvature.sum() + metric.sum()).isfinite():
        raise FloatingPointError
    return slope, curvature, metric


def _approach(contest: NCEObjective, theta: Tensor) -> Tensor:
    from scipy.optimize import minimize

    def loss_and_slope(values: Tensor) -> tuple[float, object]:
        theta = torch.tensor(values, requires_grad=True)
        total, slope = 0.0, torch.zeros_like(theta)
        try:
            for rows in contest.pieces():
                loss = _piece_loss(contest.margins(theta, rows), len(contest))
                total, slope = total + loss.item(), slope + gradient(loss, [theta])
        except (ValueError, LinAlgError):
            total = math.inf
        return total if math.isfinite(total) else math.inf, slope.nan_to_num().numpy()

    options = {"maxiter": LBFGS_STEPS, "maxcor": 30, "ftol": 1e-12}
    found = minimize(loss_and_slope, theta.numpy(), jac=True, method="L-BFGS-B", options=options)
    return min(theta, torch.tensor(found.x), key=lambda x: _loss(contest, x))
