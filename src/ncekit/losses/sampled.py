"""Losses over many classes that score only the target and a few sampled noise classes.

Class c has the score s(c) = hidden · weight[c] + bias[c].
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.errors import InputError
from ncekit.losses.arguments import (
    Reduction,
    as_indices,
    check_reduction,
    expand_to,
    floor_log,
    promote,
)
from ncekit.losses.engine import Contrast, evaluate


def sampled_nce(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    noise: Tensor,
    log_q: Tensor,
    *,
    bias: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Compute binary NCE over sampled classes (Mnih and Teh, 2012).

    The logit of class c is s(c) − log(k q(c)), with s(c) = hidden · weight[c] + bias[c]. The loss
    is least where exp s(c) is the probability of c. Noise equal to the target stays, since removing
    it would bias that.

    Args:
        hidden: (..., width).
        weight: (classes, width).
        targets: (...), the true classes.
        noise: (k,) classes that every row shares, or (..., k), drawn with replacement from q.
        log_q: (classes,), the log of the noise distribution q.
        bias: (classes,).
        reduction: "mean", "sum", or "none" for a loss of shape (...).

    Returns:
        The loss in nats, reduced as asked.

    >>> hidden, weight, log_q = torch.zeros(1, 8), torch.ones(4, 8), torch.full((4,), 0.25).log()
    >>> round(sampled_nce(hidden, weight, torch.tensor([0]), torch.arange(4), log_q).item(), 4)
    3.4657
    """
    return _loss(hidden, weight, targets, noise, log_q, bias, reduction, binary=True, remove=False)


def negative_sampling(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    noise: Tensor,
    *,
    bias: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Compute word2vec's negative-sampling loss (Mikolov et al., 2013).

    The logit of class c is hidden · weight[c] + bias[c], with no correction for the noise. So it
    learns vectors, and not probabilities. Noise equal to the target is skipped.

    Args:
        hidden: (..., width).
        weight: (classes, width).
        targets: (...), the true classes.
        noise: (k,) classes that every row shares, or (..., k).
        bias: (classes,).
        reduction: "mean", "sum", or "none" for a loss of shape (...).

    Returns:
        The loss in nats, reduced as asked.

    >>> hidden, weight = torch.zeros(1, 8), torch.ones(4, 8)
    >>> round(negative_sampling(hidden, weight, torch.tensor([0]), torch.tensor([3])).item(), 4)
    1.3863
    """
    return _loss(hidden, weight, targets, noise, None, bias, reduction, binary=True, remove=True)


def sampled_softmax(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    noise: Tensor,
    log_q: Tensor,
    *,
    bias: Tensor | None = None,
    remove_hits: bool = True,
    reduction: Reduction = "mean",
) -> Tensor:
    """Compute the cross-entropy of a softmax over the target and the sampled noise classes.

    The logit of class c is s(c) − log(k q(c)), with s(c) = hidden · weight[c] + bias[c].

    Args:
        hidden: (..., width).
        weight: (classes, width).
        targets: (...), the true classes.
        noise: (k,) classes that every row shares, or (..., k), drawn with replacement from q.
        log_q: (classes,), the log of the noise distribution q.
        bias: (classes,).
        remove_hits: Remove noise equal to the target, and give the target the plain logit s(c), so
            that the loss nears the full softmax's as k grows. Without, the loss is ranking NCE (Ma
            and Collins, 2018), whose optimum is right at any k.
        reduction: "mean", "sum", or "none" for a loss of shape (...).

    Returns:
        The loss in nats, reduced as asked.

    >>> hidden, weight, log_q = torch.zeros(1, 8), torch.ones(4, 8), torch.full((4,), 0.25).log()
    >>> round(sampled_softmax(hidden, weight, torch.tensor([0]), torch.arange(4), log_q).item(), 4)
    1.3863
    """
    return _loss(
        hidden, weight, targets, noise, log_q, bias, reduction, binary=False, remove=remove_hits
    )


def _loss(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    noise: Tensor,
    log_q: Tensor | None,
    bias: Tensor | None,
    reduction: Reduction,
    *,
    binary: bool,
    remove: bool,
) -> Tensor:
    """Compute any of the three losses. `remove` drops noise that equals the target."""
    check_reduction(reduction)
    targets, noise = _flattened(hidden, weight, targets, noise)
    count, shared = len(targets), noise.ndim == 1
    # Each row has its own target and perhaps its own noise. One lookup makes one large gradient.
    per_row = targets[:, None] if shared else torch.cat([targets[:, None], noise], 1)
    classes = torch.cat([per_row.flatten(), noise]) if shared else per_row.flatten()
    queries, vectors = promote(hidden.reshape(count, -1), F.embedding(classes, weight))
    offsets = queries.new_zeros(len(classes), dtype=torch.promote_types(queries.dtype, torch.float))
    if bias is not None:
        offsets = offsets + expand_to("bias", bias, weight.shape[:1], per_row.device)[classes]
    if log_q is not None:
        log_q = floor_log(expand_to("log_q", log_q, weight.shape[:1], per_row.device)[classes])
        correction = log_q.to(offsets.dtype) + math.log(noise.shape[-1])
        if remove:
            correction[: per_row.numel() : per_row.shape[1]] = 0
        offsets = offsets - correction

    sizes = [per_row.numel(), len(classes) - per_row.numel()]
    (row_vectors, keys), (row_offsets, offsets) = vectors.split(sizes), offsets.split(sizes)
    scores = (row_vectors.view(*per_row.shape, -1) * queries[:, None]).sum(2, dtype=offsets.dtype)
    scores = scores + row_offsets.view(per_row.shape)
    if remove and not shared:
        scores = scores.masked_fill(F.pad(noise == targets[:, None], (1, 0)), -math.inf)
    first_extra = torch.full_like(targets, len(keys))
    contrast = Contrast(queries, keys, first_extra, bias=offsets, extra=scores, binary=binary)
    if remove and shared:
        contrast = contrast._replace(query_ids=targets, key_ids=noise)
    loss = evaluate(contrast, reduction)[0]
    return loss.view(hidden.shape[:-1]) if reduction == "none" else loss


def _flattened(
    hidden: Tensor, weight: Tensor, targets: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Check the shapes, and return targets (n,) and noise (k,) or (n, k)."""
    rows = hidden.shape[:-1]
    if weight.ndim != 2 or hidden.shape[-1:] != weight.shape[1:] or targets.shape != rows:
        raise InputError(
            "Expected hidden (..., width), weight (classes, width) and targets (...), got "
            f"{tuple(hidden.shape)}, {tuple(weight.shape)} and {tuple(targets.shape)}."
        )
    if not targets.numel():
        raise InputError(f"The batch is empty: hidden is {tuple(hidden.shape)}.")
    if not noise.ndim or not noise.numel() or noise.shape[:-1] not in ((), rows):
        raise InputError(
            f"Expected noise of shape (k,), or k classes for each of {tuple(rows)} targets, "
            f"got {tuple(noise.shape)}."
        )
    targets = as_indices("targets", targets, len(weight), "weight").to(hidden.device).flatten()
    noise = as_indices("noise", noise, len(weight), "weight").to(hidden.device)
    return targets, noise if noise.ndim == 1 else noise.flatten(0, -2)
