"""Accuracy and the number of candidates, from a row's scores in any number of pieces."""

import math

import torch
from torch import Tensor

from ncekit.losses.engine.contrast import Contrast


def take_census(contrast: Contrast, scores: Tensor) -> Tensor:
    """Of scores without the target: the best, how many have it, how many of those are right, and
    how many take part. The result is (..., N, 4)."""
    top, marks = scores.amax(-1, keepdim=True), torch.empty_like(scores)
    live = marks.copy_(scores).ne_(-math.inf).sum(-1)
    ties = marks.copy_(scores).eq_(top).sum(-1)
    right = torch.zeros_like(ties)
    if contrast.keep_same_id:
        right = marks[..., : contrast.keys.shape[-2]].mul_(contrast.same_id()).sum(-1)
    return torch.stack([top[..., 0], ties, right, live], -1)


def tally_up(censuses: list[Tensor], positives: Tensor) -> Tensor:
    """(..., N, 2): the share of the best candidates that are right, and the number of them all."""
    target = torch.cat([positives, torch.ones_like(positives).expand(*positives.shape[:-1], 3)], -1)
    tops, ties, right, live = torch.stack([*censuses, target]).unbind(-1)
    best = tops == tops.amax(0)
    return torch.stack([(right * best).sum(0) / (ties * best).sum(0), live.sum(0)], -1)
