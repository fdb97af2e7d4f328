"""From a panel's scores, a block at a time, to its losses and their slopes.

A rule reads each block with the targets at −∞, and leaves in it the slopes, up to factors that are
known only when all blocks have been read. So a positive's probability is never taken from 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.engine.products import exp_

# The log of the least share that counts. Subnormal numbers would slow everything many times over.
FLOORS = {torch.float32: -30.0, torch.float64: -200.0}


class Outcome(NamedTuple):
    """Each is (groups, rows, 1). A slope is `factor` × its block's rescaling × what was left."""

    losses: Tensor
    factor: Tensor
    at_target: Tensor
    """The target's slope over `factor`."""
    rescalings: list[Tensor] | None = None


class Softmax:
    """With `shift`, each block is taken from its own maximum. With `unit`, slopes sum to ±1."""

    def __init__(self, shift: bool, unit: bool) -> None:
        self.shift, self.unit = shift, unit
        self.tops: list[Tensor] = []
        self.sums: list[Tensor] = []

    def read(self, scores: Tensor) -> None:
        if self.shift:
            self.tops.append(scores.amax(2, keepdim=True).clamp_(min=torch.finfo(scores.dtype).min))
            scores.sub_(self.tops[-1]).clamp_(min=FLOORS[scores.dtype])
        self.sums.append(exp_(scores).sum(2, keepdim=True))

    def finish(self, positives: Tensor) -> Outcome:
        sums, lead, scales = torch.stack(self.sums).to(positives.dtype), -positives, None
        if self.shift:
            top = (tops := torch.stack(self.tops)).amax(0)
            lead = top - positives
            if len(sums) > 1 or self.unit:
                scales = (tops - top).clamp_(min=FLOORS[top.dtype]).exp_()
                sums *= scales
        total = sums.sum(0).clamp_(min=torch.finfo(sums.dtype).tiny)
        odds = lead + total.log()
        losses, share = -F.logsigmoid(-odds), odds.sigmoid()
        if scales is None:
            return Outcome(losses, share / total, -total)
        return Outcome(losses, share, -torch.ones_like(share), list(scales / total))


class Binary:
    def __init__(self) -> None:
        self.sums: list[Tensor] = []

    def read(self, scores: Tensor) -> None:
        floor = FLOORS[scores.dtype]
        self.sums.append(F.softplus(scores.clamp_(min=floor), 1, -floor).sum(2, keepdim=True))
        scores.clamp_(max=-floor).sigmoid_()

    def finish(self, positives: Tensor) -> Outcome:
        losses = torch.stack(self.sums).sum(0) - F.logsigmoid(positives)
        return Outcome(losses, torch.ones_like(losses), -(-positives).sigmoid())
