"""Losses that tell data from noise, one sample at a time."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.errors import InputError
from ncekit.losses.reduction import Reduction, reduce


def nce(data_log_ratio: Tensor, noise_log_ratio: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Compute the loss of noise-contrastive estimation (Gutmann and Hyvärinen, 2010).

    For each data point x, with noise samples y, it is the paper's −J:

        softplus(log k − r(x)) + Σ softplus(r(y) − log k),    r = log(p_model / p_noise)

    It is least where the model is the data's density, normalised. The mean cross-entropy over all
    samples, data and noise together, is this over 1 + k.

    Args:
        data_log_ratio: (n,), at the data.
        noise_log_ratio: (n, k), at k noise samples for each data point.
        reduction: "mean", "sum", or "none" for a loss of shape (n,).

    A last dimension of 1, as a network gives, is dropped from either log-ratio.

    Returns:
        The loss in nats, reduced as asked.

    >>> round(nce(torch.zeros(4), torch.zeros(4, 1)).item(), 4)
    1.3863
    """
    data = data_log_ratio[:, 0] if data_log_ratio.shape[1:] == (1,) else data_log_ratio
    noise = noise_log_ratio[..., 0] if noise_log_ratio.shape[2:] == (1,) else noise_log_ratio
    if data.ndim != 1 or noise.ndim != 2 or len(data) != len(noise) or not noise.numel():
        raise InputError(
            "Expected log-ratios of shapes (n,) and (n, k), with n and k at least 1, got "
            f"{tuple(data_log_ratio.shape)} and {tuple(noise_log_ratio.shape)}. Subtracting (n,) "
            "from a network's (n, 1) makes (n, n): squeeze the network's output first."
        )
    dtype, log_k = torch.promote_types(data.dtype, torch.float32), math.log(noise.shape[1])
    log_likelihoods = F.logsigmoid(data.to(dtype) - log_k) + F.logsigmoid(
        log_k - noise.to(dtype)
    ).sum(1)
    return reduce(-log_likelihoods, reduction)
