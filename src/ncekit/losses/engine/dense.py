"""The loss from all scores at once, under autograd: for small inputs and second derivatives."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.arguments import Reduction, reduce
from ncekit.losses.engine.blocks import combine_counts, count_block
from ncekit.losses.engine.contrast import Contrast


def evaluate(
    contrast: Contrast, reduction: Reduction, weights: Tensor | None = None, tally: bool = False
) -> tuple[Tensor, Tensor | None]:
    scores, targets, tallies = _scores(contrast), contrast.targets, None
    columns = targets[..., None]
    if tally:
        counts = count_block(contrast, scores.detach().scatter(-1, columns, -math.inf))
        tallies = combine_counts([counts], scores.detach().gather(-1, columns))
    if contrast.binary:
        rows = -F.logsigmoid((-scores).scatter(-1, columns, scores.gather(-1, columns))).sum(-1)
    elif contrast.two_way:
        forth, back = (scores.log_softmax(axis).diagonal(0, -2, -1) for axis in (-1, -2))
        rows = (forth + back) / -2
    elif scores.ndim == 2 and weights is None:
        return F.cross_entropy(scores, targets, reduction=reduction), tallies
    else:
        rows = F.cross_entropy(scores.flatten(0, -2), targets.flatten(), reduction="none")
        rows = rows.view(targets.shape)
    return reduce(rows if weights is None else rows * weights, reduction), tallies


def _scores(contrast: Contrast) -> Tensor:
    """Return every candidate's score, (..., N, M + P), with −∞ for those left out."""
    queries, temperature = contrast.queries, contrast.temperature
    if isinstance(temperature, Tensor) or temperature != 1:
        queries = queries / temperature
    scores = (queries @ contrast.keys.mT).to(contrast.sum_dtype)
    if contrast.bias is not None:
        scores = scores + contrast.bias[..., None, :].to(scores.dtype)
    if contrast.extra is not None:
        scores = torch.cat([scores, contrast.extra.to(scores.dtype)], -1)
    if contrast.excluded is None and contrast.self_keys is None and contrast.key_ids is None:
        return scores
    contrast.mask_((penalties := torch.zeros_like(scores))[..., : contrast.keys.shape[-2]])
    if contrast.self_keys is not None:
        penalties.scatter_(-1, contrast.self_keys[..., None], -math.inf)
    return scores + penalties.scatter_(-1, contrast.targets[..., None], 0.0)
