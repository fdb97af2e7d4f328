"""Losses that pick the true key with a softmax."""

import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses.engine import Choices, row_losses, weighted_loss
from ncekit.losses.reduction import Reduction, check_reduction


def info_nce(
    queries: Tensor,
    keys: Tensor,
    targets: Tensor | None = None,
    temperature: float | Tensor = 1.0,
    symmetric: bool = False,
    reduction: Reduction = "mean",
) -> Tensor:
    """InfoNCE (van den Oord, Li and Vinyals, 2018), without storing the scores.

    Equals `cross_entropy(queries @ keys.T / temperature, targets)`.

    Args:
        queries: (N, width).
        keys: (M, width).
        targets: (N,), the row of `keys` that each query should pick. Default: 0, 1, 2, ...
        temperature: A positive number, or a one-element tensor, which gets its gradient.
        symmetric: Average with the loss of each key picking its query. Needs N = M, and the
            default targets.
        reduction: "mean", "sum", or "none" for a loss of shape (N,).

    >>> round(info_nce(torch.eye(3), torch.eye(3), temperature=0.5).item(), 4)
    0.2395
    """
    _check(queries, keys, temperature, reduction)
    if symmetric and (targets is not None or len(queries) != len(keys)):
        raise InputError("symmetric=True needs one key for each query, in order, and no targets.")
    choices = Choices(_checked_targets(targets, queries, keys)[None])
    if isinstance(temperature, Tensor):
        queries = queries / temperature.reshape(())
    elif temperature != 1:
        queries = queries / temperature
    loss = _reduced(queries, keys, choices, reduction)
    return (loss + _reduced(keys, queries, choices, reduction)) / 2 if symmetric else loss


def _reduced(queries: Tensor, keys: Tensor, choices: Choices, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return row_losses(queries[None], keys[None], choices)[0]
    weights = torch.ones(1, len(queries), device=queries.device)
    total = weighted_loss(queries[None], keys[None], choices, weights)
    return total / len(queries) if reduction == "mean" else total


def _check(queries: Tensor, keys: Tensor, temperature: float | Tensor, reduction: str) -> None:
    shapes = f"{tuple(queries.shape)} and {tuple(keys.shape)}"
    if queries.ndim != 2 or keys.ndim != 2 or queries.shape[1] != keys.shape[1]:
        raise InputError(f"Expected queries (N, width) and keys (M, width), got {shapes}.")
    if not len(queries) or not len(keys):
        raise InputError(f"The batch is empty: queries and keys are {shapes}.")
    if not (temperature.numel() == 1 if isinstance(temperature, Tensor) else temperature > 0):
        raise InputError(f"temperature must be one positive number, got {temperature}.")
    check_reduction(reduction)


def _checked_targets(targets: Tensor | None, queries: Tensor, keys: Tensor) -> Tensor:
    if targets is None:
        if len(queries) > len(keys):
            raise InputError(f"{len(queries)} queries have only {len(keys)} keys. Give targets.")
        return torch.arange(len(queries), device=queries.device)
    if targets.shape != (len(queries),) or targets.is_floating_point():
        raise InputError(
            f"Expected whole-number targets of shape ({len(queries)},), "
            f"got {targets.dtype} of shape {tuple(targets.shape)}."
        )
    if ((targets < 0) | (targets >= len(keys))).any():
        raise InputError(f"targets must be rows of keys, from 0 to {len(keys) - 1}.")
    return targets.to(queries.device, torch.long)
