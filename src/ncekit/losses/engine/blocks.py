"""What the sweeps do to a block of scores: index it, count its best, and add up its loss.

A rule reads each block with the targets at −∞. It overwrites the block with the gradients of the
scores, up to factors that are known only when all blocks have been read. So a positive's
probability is never subtracted from 1.
"""

import math
from collections.abc import Iterator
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


class ColumnIndex:
    """One column for each row of a panel, such as its target, to read or write in any block."""

    def __init__(self, columns: Tensor | None) -> None:
        self.columns = None if columns is None else columns[..., None]
        # Knowing their range saves looking in most blocks. A GPU has few, and shouldn't wait.
        self.low, self.high = -math.inf, math.inf
        if columns is not None and columns.is_cpu:
            self.low, self.high = map(int, columns.aminmax())

    def take(self, block: Tensor, first: int, into: Tensor) -> None:
        """Move the values that are in this block to `into`, and leave −∞."""
        if (old := self.put(block, first, -math.inf)) is not None:
            into += old

    def put(self, block: Tensor, first: int, values: Tensor | float) -> Tensor | None:
        """Write `values` at the columns that lie in this block, which starts at column `first`.

        Returns what they replace, with 0 for rows whose column isn't in this block, or None if the
        block is known to hold none.
        """
        last = first + block.shape[2] - 1
        if self.columns is None or self.high < first or self.low > last:
            return None
        local = self.columns.clamp(first, last)
        inside, local = local == self.columns, local - first
        old = block.gather(2, local)
        new = torch.where(inside, values, old).to(block.dtype)
        # As integers, since scatter makes a float32 copy of a whole block in half precision.
        kind = torch.int16 if block.dtype.itemsize == 2 else block.dtype
        block.view(kind).scatter_(2, local, new.view(kind))
        return old.where(inside, 0)


def has_small_scores(contrast: Contrast) -> bool:
    """Tell whether all scores are near 0, as cosines are, so that exp needs no shift."""
    queries, keys = contrast.queries, contrast.keys
    plain = contrast.bias is None and contrast.extra is None and contrast.excluded is None
    if not (plain and keys.is_cpu and min(queries.shape[-2], keys.shape[-2]) > 2 * keys.shape[-1]):
        return False
    a, b = (torch.linalg.vector_norm(x, dim=-1).amax().item() for x in (queries, keys))
    return bool(a * b < -FLOORS[torch.float32] * abs(float(contrast.temperature)))


def piece_size(count: int, most: int) -> int:
    """Return the size of the fewest equal pieces of at most `most`."""
    return math.ceil(count / math.ceil(count / most))


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))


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
