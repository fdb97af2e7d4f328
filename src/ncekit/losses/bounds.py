"""Bounds and estimates of mutual information in nats, from a critic's scores for all pairs.

`scores[i, j]` is the score of x[i] with y[j], so the true pairs are on the diagonal. With
`reduction="none"`, each function gives terms of shape (N,) whose mean is the result, and whose
spread gives its standard error.
"""

import math

import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses.arguments import Reduction, reduce


def info_nce_bound(scores: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Compute the InfoNCE lower bound on mutual information: log N less the InfoNCE loss.

    It has low variance, and can't pass log N.

    Args:
        scores: (N, N), a critic's score of x[i] with y[j]. True pairs are on the diagonal.
        reduction: "mean", "sum", or "none" for the (N,) terms whose mean is the bound.

    Returns:
        The bound in nats.

    >>> round(info_nce_bound(50 * torch.eye(8)).item(), 4) == round(math.log(8), 4)
    True
    """
    scores = _check_scores(scores)
    return reduce(scores.diagonal() - scores.logsumexp(1) + math.log(len(scores)), reduction)


def nwj_bound(scores: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Compute the lower bound on mutual information of Nguyen, Wainwright and Jordan (2010).

        E_joint f − E_marginals exp(f − 1)

    It has no cap, and is tight when the score f is 1 more than the log of the density ratio.

    Args:
        scores: (N, N), a critic's score of x[i] with y[j]. True pairs are on the diagonal.
        reduction: "mean", "sum", or "none" for the (N,) terms whose mean is the bound.

    Returns:
        The bound in nats.

    >>> round(nwj_bound(1 + 2 * torch.eye(8)).item(), 4)
    2.0
    """
    scores = _check_scores(scores)
    return reduce(scores.diagonal() - (_log_mean_off_diagonal(scores) - 1).exp(), reduction)


def donsker_varadhan_bound(scores: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Compute the Donsker-Varadhan lower bound on mutual information.

        E_joint f − log E_marginals exp f

    It has no cap, and on a sample it is biased upwards.

    Args:
        scores: (N, N), a critic's score f of x[i] with y[j]. True pairs are on the diagonal.
        reduction: "mean", "sum", or "none" for the (N,) terms whose mean is the bound.

    Returns:
        The bound in nats.

    >>> round(donsker_varadhan_bound(2 * torch.eye(8)).item(), 4)
    2.0
    """
    return smile_estimate(scores, math.inf, reduction)


def smile_estimate(scores: Tensor, clip: float = 5.0, reduction: Reduction = "mean") -> Tensor:
    """Compute the SMILE estimate of mutual information (Song and Ermon, 2020).

    It is the Donsker-Varadhan bound with the second term's scores clipped. That lowers the
    variance, and means that it is no longer a bound.

    Args:
        scores: (N, N), the log of the density ratio at x[i] and y[j], as a critic estimates it.
            True pairs are on the diagonal.
        clip: Scores off the diagonal are held within ±`clip`.
        reduction: "mean", "sum", or "none" for the (N,) terms whose mean is the estimate.

    Returns:
        The estimate in nats.

    >>> round(smile_estimate(2 * torch.eye(8)).item(), 4)
    2.0
    """
    if not clip > 0:
        raise InputError(f"clip must be a positive number, got {clip}.")
    scores = _check_scores(scores)
    rows = _log_mean_off_diagonal(scores.clamp(-clip, clip))
    whole = rows.logsumexp(0) - math.log(len(rows))
    return reduce(scores.diagonal() - whole - (rows - whole).expm1(), reduction)


def _log_mean_off_diagonal(scores: Tensor) -> Tensor:
    """Return each row's log of the mean of exp(scores), leaving out the diagonal."""
    diagonal = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
    return scores.masked_fill(diagonal, -math.inf).logsumexp(1) - math.log(len(scores) - 1)


def _check_scores(scores: Tensor) -> Tensor:
    if scores.ndim != 2 or not scores.shape[0] == scores.shape[1] > 1:
        raise InputError(f"Expected scores (N, N) with N above 1, got {tuple(scores.shape)}.")
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
