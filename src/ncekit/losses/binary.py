"""Losses that tell data from noise, one sample at a time."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.errors import InputError
from ncekit.losses.arguments import (
    Reduction,
    as_targets,
    as_temperature,
    check_batch,
    check_reduction,
    normalise,
    promote,
    reduce,
)
from ncekit.losses.distributed import Group, all_sum, find_group, gather_keys, joint_loss
from ncekit.losses.engine import Contrast, evaluate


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


def sigmoid_loss(
    queries: Tensor,
    keys: Tensor,
    temperature: float | Tensor = 0.1,
    bias: float | Tensor = -10.0,
    reduction: Reduction = "mean",
    *,
    cosine: bool = False,
    distributed: bool | Group = False,
) -> Tensor:
    """Compute SigLIP's loss (Zhai et al., 2023), which is binary NCE over all pairs.

    Query i and key i are a true pair, and all others are false. A pair's logit is
    `query · key / temperature + bias`. Memory grows with N, and not with its square.

    Args:
        queries: (..., N, width). Each index of the leading dimensions is a separate batch.
        keys: (..., M, width). Any beyond the first N are only false.
        temperature: A positive number, or a one-element tensor, which gets its gradient.
        bias: A number, or a one-element tensor, which gets its gradient. The defaults are where
            SigLIP starts both.
        reduction: "mean", "sum", or "none" for a loss of shape (..., N).
        cosine: Scale all vectors to length 1 first.
        distributed: True or a process group, to use the `keys` of every process.

    Returns:
        Each query's sum over its pairs, in nats, reduced as asked.

    >>> round(sigmoid_loss(torch.eye(3), torch.eye(3)).item(), 4)
    0.6932
    """
    check_batch(queries, keys, (group := find_group(distributed)) is not None)
    check_reduction(reduction)
    queries, keys = promote(queries, keys)
    queries, keys = (normalise(queries), normalise(keys)) if cosine else (queries, keys)
    keys = keys.expand(*queries.shape[:-2], -1, -1)
    targets = as_targets(None, queries.shape[:-1], keys)
    contrast = Contrast(queries, keys, targets, as_temperature(temperature), binary=True)
    if (bias := torch.as_tensor(bias, dtype=contrast.sum_dtype, device=keys.device)).numel() != 1:
        raise InputError(f"bias must be one number, and has shape {tuple(bias.shape)}.")
    contrast = gather_keys(contrast._replace(bias=bias.reshape(()).expand(keys.shape[:-1])), group)
    if reduction == "none":
        return evaluate(contrast, reduction)[0]
    loss = evaluate(contrast, "sum")[0]
    count = all_sum(torch.full_like(loss, targets.numel()), group) if reduction == "mean" else 1
    return joint_loss(loss / count, group)
