"""Mutual information in nats, from a critic's scores for all pairs.

`scores[i, j]` is the score of x[i] with y[j], so the true pairs are on the diagonal. With
`reduction="none"`, each function gives terms of shape (N,) whose mean is the result, and whose
spread gives its standard error.
"""

import math

import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses.reduction import Reduction, reduce


def info_nce_bound(scores: Tensor, reduction: Reduction = "mean") -> Tensor:
    """log N less the InfoNCE loss: a lower bound of low variance, which can't pass log N.

    >>> round(info_nce_bound(50 * torch.eye(8)).item(), 4) == round(math.log(8), 4)
    True
    """
    scores = _checked(scores)
    return reduce(scores.diagonal() - scores.logsumexp(1) + math.log(len(scores)), reduction)


def nwj_bound(scores: Tensor, reduction: Reduction = "mean") -> Tensor:
    """E_joint f − E_apart exp(f − 1) (Nguyen, Wainwright and Jordan, 2010).

    A lower bound with no cap. It is tight when f is 1 more than the log of the density ratio.
    """
    scores = _checked(scores)
    return reduce(scores.diagonal() - (_log_mean_apart(scores) - 1).exp(), reduction)


def donsker_varadhan_bound(scores: Tensor, reduction: Reduction = "mean") -> Tensor:
    """E_joint f − log E_apart exp f. It has no cap, and on a sample it is biased upwards."""
    return smile_estimate(scores, math.inf, reduction)


def smile_estimate(scores: Tensor, clip: float = 5.0, reduction: Reduction = "mean") -> Tensor:
    """Donsker-Varadhan, with the second term's scores held within ±`clip` (Song and Ermon, 2020).

    That tames the variance, and makes it no bound. f should be the log of the density ratio.
    """
    scores = _checked(scores)
    rows = _log_mean_apart(scores.clamp(-clip, clip))
    whole = rows.logsumexp(0) - math.log(len(rows))
    return reduce(scores.diagonal() - whole - (rows - whole).expm1(), reduction)


def _log_mean_apart(scores: Tensor) -> Tensor:
    """For each row, the log of the mean of exp(scores) off the diagonal."""
    together = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
    return scores.masked_fill(together, -math.inf).logsumexp(1) - math.log(len(scores) - 1)


def _checked(scores: Tensor) -> Tensor:
    if scores.ndim != 2 or not scores.shape[0] == scores.shape[1] > 1:
        raise InputError(f"Expected scores (N, N) with N above 1, got {tuple(scores.shape)}.")
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
