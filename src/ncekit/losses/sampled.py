"""Losses over many classes that score only the target and a few sampled ones.

All take the same arguments, and give class c the score s(c) = hidden · weight[c] + bias[c].

    hidden     (..., width)
    weight     (classes, width)
    targets    (...)
    noise      (k,) classes that every row shares, or (..., k), drawn with replacement from q
    log_q      (classes,), the log of q
    bias       (classes,)
    reduction  "mean", "sum", or "none" for a loss of shape (...)
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.errors import InputError
from ncekit.losses.arguments import alike, floored, indices, shaped
from ncekit.losses.engine import Contrast, evaluate
from ncekit.losses.reduction import Reduction, check_reduction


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
    """Binary NCE (Mnih and Teh, 2012), with the logit s(c) − log(k q(c)).

    It is least where exp s(c) is the probability of c. Noise equal to the target stays, since
    removing it would bias that. The module's docstring gives the arguments.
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
    """word2vec's loss (Mikolov et al., 2013), with the logit s(c).

    It gives vectors, not probabilities. Noise equal to the target is skipped. The module's
    docstring gives the arguments.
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
    """A softmax over the target and the noise, whose logits are s(c) − log(k q(c)).

    With `remove_hits`, noise equal to the target is removed and the target's logit is plain s(c),
    so the loss nears the full softmax's as k grows. Without, it is ranking NCE (Ma and Collins,
    2018), whose optimum is right at any k. The module's docstring gives the other arguments.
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
    check_reduction(reduction)
    targets, noise = _checked(hidden, weight, targets, noise)
    count, shared = len(targets), noise.ndim == 1
    # Each row has its own target and perhaps its own noise. One lookup makes one large gradient.
    own = targets[:, None] if shared else torch.cat([targets[:, None], noise], 1)
    classes = torch.cat([own.flatten(), noise]) if shared else own.flatten()
    queries, vectors = alike(hidden.reshape(count, -1), F.embedding(classes, weight))
    offsets = queries.new_zeros(len(classes), dtype=torch.promote_types(queries.dtype, torch.float))
    if bias is not None:
        offsets = offsets + shaped("bias", bias, weight.shape[:1], own.device)[classes]
    if log_q is not None:
        log_q = floored(shaped("log_q", log_q, weight.shape[:1], own.device)[classes])
        correction = log_q.to(offsets.dtype) + math.log(noise.shape[-1])
        if remove:
            correction[: own.numel() : own.shape[1]] = 0
        offsets = offsets - correction

    sizes = [own.numel(), len(classes) - own.numel()]
    (own_vectors, keys), (own_offsets, offsets) = vectors.split(sizes), offsets.split(sizes)
    scores = (own_vectors.view(*own.shape, -1) * queries[:, None]).sum(2, dtype=offsets.dtype)
    scores = scores + own_offsets.view(own.shape)
    if remove and not shared:
        scores = scores.masked_fill(F.pad(noise == targets[:, None], (1, 0)), -math.inf)
    first_own = torch.full_like(targets, len(keys))
    contrast = Contrast(queries, keys, first_own, bias=offsets, own=scores, binary=binary)
    if remove and shared:
        contrast = contrast._replace(query_ids=targets, key_ids=noise)
    loss = evaluate(contrast, reduction)[0]
    return loss.view(hidden.shape[:-1]) if reduction == "none" else loss


def _checked(
    hidden: Tensor, weight: Tensor, targets: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Targets (n,), and noise (k,) or (n, k)."""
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
    targets = indices("targets", targets, len(weight), "weight").to(hidden.device).flatten()
    noise = indices("noise", noise, len(weight), "weight").to(hidden.device)
    return targets, noise if noise.ndim == 1 else noise.flatten(0, -2)
