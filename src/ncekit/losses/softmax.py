"""Losses that pick the true key with a softmax."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.errors import InputError
from ncekit.losses.arguments import alike, floored, indices, positive, shaped
from ncekit.losses.engine import Contrast
from ncekit.losses.gathering import Group, find_group
from ncekit.losses.picking import SameId, across, pick, with_ids
from ncekit.losses.reduction import Reduction, check_reduction
from ncekit.losses.stats import Stats


def info_nce(
    queries: Tensor,
    keys: Tensor,
    targets: Tensor | None = None,
    temperature: float | Tensor = 1.0,
    symmetric: bool = False,
    reduction: Reduction = "mean",
    *,
    cosine: bool = False,
    negatives: Tensor | None = None,
    in_batch: bool = True,
    log_q: Tensor | None = None,
    ids: Tensor | None = None,
    same_id: SameId = "exclude",
    distributed: bool | Group = False,
    stats: Stats | None = None,
) -> Tensor:
    """InfoNCE (van den Oord, Li and Vinyals, 2018), without storing the scores.

    Equals `cross_entropy(queries @ keys.T / temperature, targets)`.

    Args:
        queries: (..., N, width). Each index of the leading dimensions is a batch of its own.
        keys: (..., M, width), or (M, width) for all of them.
        targets: (..., N), the row of `keys` that each query should pick. Default: 0, 1, 2, ...
        temperature: A positive number, or a one-element tensor, which gets its gradient.
        symmetric: Average with the loss of each key picking its query, which uses neither
            `negatives` nor `log_q`. Needs N = M, and the default targets.
        reduction: "mean", "sum", or "none" for a loss of shape (..., N).
        cosine: Scale all vectors to length 1 first.
        negatives: More keys: (K, width) or (..., K, width) for every query, or (..., N, K, width).
        in_batch: If False, only `negatives` are negatives, as in MoCo.
        log_q: The log of each key's chance of being drawn, which is subtracted from its scores.
            (..., M), or (..., M + K) with shared negatives.
        ids: A whole number for each key, shaped like `log_q`. A query has its target's.
        same_id: Other keys with a query's id are left out ("exclude"), or the loss is the mean
            over them all as positives ("positive").
        distributed: True or a process group, to use the `keys` of every process.
        stats: Gets the accuracy and the information bound added to it.

    >>> round(info_nce(torch.eye(3), torch.eye(3), temperature=0.5).item(), 4)
    0.2395
    """
    group = find_group(distributed)
    _check(queries, keys, reduction, same_id, group)
    if symmetric and (targets is not None or queries.shape != keys.shape):
        raise InputError("symmetric=True needs one key for each query, in order, and no targets.")
    if not in_batch and (negatives is None or same_id == "positive" or symmetric):
        raise InputError("in_batch=False needs negatives, one positive and one direction.")
    queries, keys = alike(queries, keys)
    if cosine:
        queries, keys = _unit(queries), _unit(keys)
    rows, count = queries.shape[:-1], keys.shape[-2]
    contrast = Contrast(queries, keys, _targets(targets, rows, keys), positive(temperature))

    shared, own = _split(negatives, queries, keys, cosine)
    size = (*keys.shape[:-2], count + (0 if shared is None else shared.shape[-2]))
    if own is not None:
        if log_q is not None:
            raise InputError("log_q can't correct negatives of each query. See sampled_softmax.")
        scores = (own @ queries[..., None])[..., 0].to(contrast.exact) / contrast.temperature
        contrast = contrast._replace(own=scores)
    if queries.ndim > keys.ndim:
        contrast = _as_one_batch(contrast)
    bias = None if log_q is None else -floored(shaped("log_q", log_q, size, keys.device))
    if ids is not None:
        ids = shaped("ids", ids, size, keys.device)
        contrast = with_ids(contrast, ids[..., :count], same_id)
    reverse = contrast._replace(queries=keys, keys=queries, own=None) if symmetric else None
    if bias is not None:
        contrast = contrast._replace(bias=bias[..., :count])
    if not in_batch:
        contrast = contrast._replace(excluded=torch.ones_like(keys[..., 0], dtype=torch.bool))

    contrast = across(contrast, group)
    if shared is not None:
        contrast = _extended(contrast, shared, count, bias, ids)
    loss = pick(contrast, reduction, group, stats)
    if reverse is not None:
        loss = (loss + pick(across(reverse, group), reduction, group, stats)) / 2
    return loss.view(rows) if reduction == "none" else loss


def nt_xent(
    first: Tensor,
    second: Tensor,
    temperature: float | Tensor = 0.5,
    reduction: Reduction = "mean",
    *,
    ids: Tensor | None = None,
    same_id: SameId = "exclude",
    distributed: bool | Group = False,
    stats: Stats | None = None,
) -> Tensor:
    """SimCLR's loss (Chen et al., 2020): by cosine, each view picks its twin among all the others.

    `first` and `second` are (..., N, width), and `ids` (..., N). With `reduction="none"` the loss
    is (..., 2N), `first`'s rows first. The other arguments are those of `info_nce`. Labels as `ids`
    with `same_id="positive"` give the supervised contrastive loss.

    >>> round(nt_xent(torch.eye(2), torch.eye(2)).item(), 4)
    0.2395
    """
    group = find_group(distributed)
    if first.shape != second.shape:
        shapes = f"{tuple(first.shape)} and {tuple(second.shape)}"
        raise InputError(f"Expected two views of one shape, (..., N, width), got {shapes}.")
    _check(first, second, reduction, same_id, group)
    views = _unit(torch.cat(alike(first, second), -2))
    selves = _targets(None, views.shape[:-1], views)
    twins = selves.roll(first.shape[-2], -1)
    if ids is not None:
        ids = shaped("ids", ids, first.shape[:-1], views.device).tile(2)
    contrast = Contrast(views, views, twins, positive(temperature), selves=selves)
    return pick(across(with_ids(contrast, ids, same_id), group), reduction, group, stats)


def _check(
    queries: Tensor, keys: Tensor, reduction: str, same_id: str, group: Group | None
) -> None:
    a, b = queries.shape, keys.shape
    if len(a) < 2 or len(b) < 2 or a[-1] != b[-1] or (len(b) > 2 and a[:-2] != b[:-2]):
        raise InputError(
            "Expected queries (..., N, width) and keys (..., M, width), "
            f"got {tuple(a)} and {tuple(b)}."
        )
    if group is None and not (queries.numel() and keys.numel()):
        raise InputError(f"The batch is empty: queries and keys are {tuple(a)} and {tuple(b)}.")
    if same_id not in ("exclude", "positive"):
        raise InputError(f"same_id must be 'exclude' or 'positive', got {same_id!r}.")
    check_reduction(reduction)


def _unit(vectors: Tensor) -> Tensor:
    """Lengths are float32 at least, where half precision would overflow or divide 0 by 0."""
    exact = torch.promote_types(vectors.dtype, torch.float32)
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True, dtype=exact)
    return torch.div(vectors, lengths.masked_fill(lengths == 0, 1)).to(vectors.dtype)


def _targets(targets: Tensor | None, rows: torch.Size, keys: Tensor) -> Tensor:
    count = keys.shape[-2]
    if targets is not None:
        return shaped("targets", indices("targets", targets, count, "keys"), rows, keys.device)
    if rows[-1] > count:
        raise InputError(f"{rows[-1]} queries have only {count} keys. Give targets.")
    targets = torch.arange(rows[-1], device=keys.device)
    return targets.expand(rows) if len(rows) > 1 else targets


def _split(
    negatives: Tensor | None, queries: Tensor, keys: Tensor, cosine: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Negatives that are shared, and those of each query."""
    if negatives is None:
        return None, None
    lead, width = negatives.shape[:-2], queries.shape[-1]
    if (
        negatives.ndim < 2
        or negatives.shape[-1] != width
        or (lead not in ((), keys.shape[:-2], queries.shape[:-1]))
    ):
        each = ", ".join(map(str, queries.shape[:-1]))
        raise InputError(
            f"Expected negatives of shape (K, {width}) or ({each}, K, {width}), "
            f"got {tuple(negatives.shape)}."
        )
    negatives = (_unit(negatives) if cosine else negatives).to(keys.dtype)
    if lead == queries.shape[:-1]:
        return None, negatives
    return negatives.expand(*keys.shape[:-2], -1, -1), None


def _as_one_batch(contrast: Contrast) -> Contrast:
    return contrast._replace(
        queries=contrast.queries.flatten(0, -2),
        targets=contrast.targets.flatten(),
        own=None if contrast.own is None else contrast.own.flatten(0, -2),
    )


def _extended(
    contrast: Contrast, negatives: Tensor, first: int, bias: Tensor | None, ids: Tensor | None
) -> Contrast:
    """With `negatives` after its keys. Their part of `bias` and `ids` starts at `first`."""

    def joined(known: Tensor | None, given: Tensor | None) -> Tensor | None:
        return (
            None if known is None or given is None else torch.cat([known, given[..., first:]], -1)
        )

    excluded = contrast.excluded
    return contrast._replace(
        keys=torch.cat([contrast.keys, negatives], -2),
        bias=joined(contrast.bias, bias),
        key_ids=joined(contrast.key_ids, ids),
        excluded=None if excluded is None else F.pad(excluded, (0, negatives.shape[-2])),
    )
