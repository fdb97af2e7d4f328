"""Counting accuracy and candidates, from a row's scores in any number of blocks."""

import math

import torch
from torch import Tensor

from ncekit.losses.engine.contrast import Contrast


def count_block(contrast: Contrast, scores: Tensor) -> Tensor:
    """Summarise a block of scores from which the target has been removed.

    The result is (..., N, 4): the best score, how many candidates have it, how many of those are
    right, and how many candidates there are.
    """
    top, flags = scores.amax(-1, keepdim=True), torch.empty_like(scores)
    candidates = flags.copy_(scores).ne_(-math.inf).sum(-1)
    ties = flags.copy_(scores).eq_(top).sum(-1)
    right = torch.zeros_like(ties)
    if contrast.keep_same_id:
        right = flags[..., : contrast.keys.shape[-2]].mul_(contrast.same_id()).sum(-1)
    return torch.stack([top[..., 0], ties, right, candidates], -1)


def combine_counts(counts: list[Tensor], positives: Tensor) -> Tensor:
    """Return (..., N, 2): the share of the best candidates that are right, and the count of all."""
    target = torch.cat([positives, torch.ones_like(positives).expand(*positives.shape[:-1], 3)], -1)
    tops, ties, right, candidates = torch.stack([*counts, target]).unbind(-1)
    best = tops == tops.amax(0)
    return torch.stack([(right * best).sum(0) / (ties * best).sum(0), candidates.sum(0)], -1)
