"""The softmax and binary losses of a panel, and their gradients, a block of scores at a time.

A rule reads each block with the targets at −∞. It overwrites the block with the gradients of the
scores, up to factors that are known only when all blocks have been read. So a positive's
probability is never subtracted from 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.engine.contrast import Contrast
from ncekit.losses.engine.products import exp_

# The log of the least share that counts. Subnormal numbers would slow everything many times over.
FLOORS = {torch.float32: -30.0, torch.float64: -200.0}


class PanelLoss(NamedTuple):
    """A panel's losses, and the factors that complete its gradients. Each is (groups, rows, 1).

    A score's gradient is `factor` × its block's rescaling × what the rule left in the block.
    """

    losses: Tensor
    factor: Tensor
    at_target: Tensor
    """The gradient of the target's score, divided by `factor`."""
    rescalings: list[Tensor] | None = None


class SoftmaxRule:
    """The cross-entropy of a softmax, accumulated over blocks.

    With `shift`, each block's maximum is subtracted before exp. With `normalise`, the rescaled
    gradients of the negatives sum to 1, and the target's is −1.
    """

    def __init__(self, shift: bool, normalise: bool) -> None:
        self.shift, self.normalise = shift, normalise
        self.maxima: list[Tensor] = []
        self.sums: list[Tensor] = []

    def read(self, scores: Tensor) -> None:
        """Add a block's exponentials to the sums, and leave them in the block."""
        if self.shift:
            self.maxima.append(
                scores.amax(2, keepdim=True).clamp_(min=torch.finfo(scores.dtype).min)
            )
            scores.sub_(self.maxima[-1]).clamp_(min=FLOORS[scores.dtype])
        self.sums.append(exp_(scores).sum(2, keepdim=True))

    def finish(self, positives: Tensor) -> PanelLoss:
        """Combine the blocks' sums with the targets' scores, `positives`."""
        sums, margin, scales = torch.stack(self.sums).to(positives.dtype), -positives, None
        if self.shift:
            top = (maxima := torch.stack(self.maxima)).amax(0)
            margin = top - positives
            if len(sums) > 1 or self.normalise:
                scales = (maxima - top).clamp_(min=FLOORS[top.dtype]).exp_()
                sums *= scales
        total = sums.sum(0).clamp_(min=torch.finfo(sums.dtype).tiny)
        odds = margin + total.log()
        losses, share = -F.logsigmoid(-odds), odds.sigmoid()
        if scales is None:
            return PanelLoss(losses, share / total, -total)
        return PanelLoss(losses, share, -torch.ones_like(share), list(scales / total))


class BinaryRule:
    """The logistic loss of each candidate by itself, accumulated over blocks."""

    def __init__(self) -> None:
        self.sums: list[Tensor] = []

    def read(self, scores: Tensor) -> None:
        floor = FLOORS[scores.dtype]
        self.sums.append(F.softplus(scores.clamp_(min=floor), 1, -floor).sum(2, keepdim=True))
        scores.clamp_(max=-floor).sigmoid_()

    def finish(self, positives: Tensor) -> PanelLoss:
        losses = torch.stack(self.sums).sum(0) - F.logsigmoid(positives)
        return PanelLoss(losses, torch.ones_like(losses), -(-positives).sigmoid())


def has_small_scores(contrast: Contrast) -> bool:
    """Tell whether all scores are near 0, as cosines are, so that exp needs no shift."""
    queries, keys = contrast.queries, contrast.keys
    plain = contrast.bias is None and contrast.extra is None and contrast.excluded is None
    if not (plain and keys.is_cpu and min(queries.shape[-2], keys.shape[-2]) > 2 * keys.shape[-1]):
        return False
    a, b = (torch.linalg.vector_norm(x, dim=-1).amax().item() for x in (queries, keys))
    return bool(a * b < -FLOORS[torch.float32] * abs(float(contrast.temperature)))
