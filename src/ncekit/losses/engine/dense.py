"""All scores at once, under autograd: for small inputs, and for second derivatives."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.engine.contrast import Contrast
from ncekit.losses.engine.tally import take_census, tally_up
from ncekit.losses.reduction import Reduction, reduce


def evaluate(
    contrast: Contrast, reduction: Reduction, weights: Tensor | None = None, tally: bool = False
) -> tuple[Tensor, Tensor | None]:
    scores, targets, tallies = _scores(contrast), contrast.targets, None
    if tally:
        place, given = targets[..., None], scores.detach()
        census = take_census(contrast, given.scatter(-1, place, -math.inf))
        tallies = tally_up([census], given.gather(-1, place))
    if contrast.binary:
        place = targets[..., None]
        rows = -F.logsigmoid((-scores).scatter(-1, place, scores.gather(-1, place))).sum(-1)
    elif scores.ndim == 2 and weights is None:
        return F.cross_entropy(scores, targets, reduction=reduction), tallies
    else:
        rows = F.cross_entropy(scores.flatten(0, -2), targets.flatten(), reduction="none")
        rows = rows.view(targets.shape)
    return reduce(rows if weights is None else rows * weights, reduction), tallies


def _scores(contrast: Contrast) -> Tensor:
    queries, temperature = contrast.queries, contrast.temperature
    if isinstance(temperature, Tensor) or temperature != 1:
        queries = queries / temperature
    scores = (queries @ contrast.keys.mT).to(contrast.exact)
    if contrast.bias is not None:
        scores = scores + contrast.bias[..., None, :].to(scores.dtype)
    if contrast.own is not None:
        scores = torch.cat([scores, contrast.own.to(scores.dtype)], -1)
    if contrast.excluded is None and contrast.selves is None and contrast.key_ids is None:
        return scores
    contrast.hide((penalties := torch.zeros_like(scores))[..., : contrast.keys.shape[-2]])
    if contrast.selves is not None:
        penalties.scatter_(-1, contrast.selves[..., None], -math.inf)
    return scores + penalties.scatter_(-1, contrast.targets[..., None], 0.0)
