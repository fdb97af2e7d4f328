"""From queries, keys and what is known about them to a contrast, across processes too."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.engine import Contrast, evaluate
from ncekit.losses.gathering import Group, Shares, joint, total
from ncekit.losses.reduction import Reduction, reduce
from ncekit.losses.stats import Stats

SameId = Literal["exclude", "positive"]


def with_ids(contrast: Contrast, ids: Tensor | None, same_id: SameId) -> Contrast:
    """Each query has the id of its target."""
    if ids is None:
        return contrast
    own = ids.gather(-1, contrast.targets)
    return contrast._replace(query_ids=own, key_ids=ids, keep_same_id=same_id == "positive")


def across(contrast: Contrast, group: Group | None) -> Contrast:
    """This process's queries, with the keys of every process."""
    if group is None:
        return contrast
    shares = Shares.of(contrast.keys, -2, group)
    first, bias, ids, selves = shares.own.start, contrast.bias, contrast.key_ids, contrast.selves
    return contrast._replace(
        keys=shares.gather(contrast.keys, -2),
        targets=contrast.targets + first,
        bias=None if bias is None else shares.gather(bias, -1),
        key_ids=None if ids is None else shares.gather(ids, -1),
        excluded=None if contrast.excluded is None else shares.gather(contrast.excluded, -1),
        selves=None if selves is None else selves + first,
    )


def pick(
    contrast: Contrast, reduction: Reduction, group: Group | None, stats: Stats | None
) -> Tensor:
    """The loss of the joint batch, or with no reduction, those of this process's queries."""
    local = "sum" if reduction == "mean" and (group is not None or stats is not None) else reduction
    loss, tallies = evaluate(contrast, local, tally=stats is not None)
    if contrast.keep_same_id:
        loss = loss + reduce(_lead_of_target(contrast), local)
    if stats is not None and tallies is not None:
        stats._add(loss, tallies, group)
    if local != reduction:
        loss = loss / total(torch.full_like(loss, contrast.targets.numel()), group)
    return loss if reduction == "none" else joint(loss, group)


def _lead_of_target(contrast: Contrast) -> Tensor:
    """The target's score less the mean of all positives' scores, (..., N).

    Added to the target's loss, it gives the mean of the positives' losses (Khosla et al., 2020).
    Scores are linear in the keys, so one sum of keys for each id is enough.
    """
    assert contrast.key_ids is not None
    ids, keys = contrast.key_ids.contiguous(), contrast.keys.to(contrast.exact)
    bias = torch.zeros_like(keys[..., 0]) if contrast.bias is None else contrast.bias.to(keys.dtype)
    counted = F.pad(torch.cat([keys, bias[..., None]], -1), (0, 1), value=1)
    slots = torch.searchsorted(ids.sort().values, ids)
    sums = torch.zeros_like(counted).scatter_add(-2, slots[..., None].expand_as(counted), counted)

    def rows(table: Tensor, places: Tensor) -> Tensor:
        return table.gather(-2, places[..., None].expand(*places.shape, table.shape[-1]))

    positives = rows(sums, slots.gather(-1, contrast.targets))
    if contrast.selves is not None:
        positives = positives - rows(counted, contrast.selves)
    lead = rows(counted, contrast.targets) - positives / positives[..., -1:]
    return (contrast.queries * lead[..., :-2]).sum(-1) / contrast.temperature + lead[..., -2]
