"""Cross-entropy over `queries @ keys.mT`, made a tile of rows at a time.

The scores are never stored whole, so memory is linear in queries plus keys. A tile holds whole
rows, which lets one pass give the loss and both gradients with three matrix products.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

CPU_TILE = 1 << 20
GPU_TILE = 1 << 26
MIN_ROWS = 128


@dataclass(frozen=True)
class Choices:
    """What each query chooses among, in G separate groups of N queries and M keys."""

    targets: Tensor
    """(G, N): the true key of each query. It always takes part."""
    excluded: Tensor | None = None
    """(G, M): keys that aren't negatives for any query of their group."""


def weighted_loss(queries: Tensor, keys: Tensor, choices: Choices, weights: Tensor) -> Tensor:
    """Sum of `weights` (G, N) times each row's loss, for queries (G, N, D) and keys (G, M, D)."""
    wanted = [torch.is_grad_enabled() and x.requires_grad for x in (queries, keys)]
    loss: Tensor = _WeightedLoss.apply(*_at_precision(queries, keys), choices, weights, wanted)
    return loss


def row_losses(queries: Tensor, keys: Tensor, choices: Choices) -> Tensor:
    """Each row's loss, (G, N). The weights come later, so backward makes the scores again."""
    losses: Tensor = _RowLosses.apply(*_at_precision(queries, keys), choices)
    return losses


class _WeightedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, choices: Choices, weights: Tensor, wanted: Any
    ) -> Tensor:
        losses, *gradients = _sweep(queries, keys, choices, weights, *wanted)
        ctx.save_for_backward(*gradients)
        return (losses * weights).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(g if g is None else g * upstream for g in ctx.saved_tensors), None, None, None


class _RowLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, choices: Choices) -> Tensor:
        ctx.save_for_backward(queries, keys)
        ctx.choices = choices
        return _sweep(queries, keys, choices, queries.new_ones(queries.shape[:2]), False, False)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys = ctx.saved_tensors
        return *_sweep(queries, keys, ctx.choices, upstream, *ctx.needs_input_grad[:2])[1:], None


def _sweep(
    queries: Tensor,
    keys: Tensor,
    choices: Choices,
    weights: Tensor,
    want_queries: bool,
    want_keys: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Each row's loss, and the wanted gradients of their weighted sum."""
    exact = torch.promote_types(queries.dtype, torch.float32)
    # Probabilities stop at about 1e-19: subnormal numbers slow a product down many times.
    floor = math.log(torch.finfo(exact).tiny) / 2
    losses = queries.new_empty(queries.shape[:2], dtype=exact)
    query_gradient = queries.new_empty(queries.shape, dtype=exact) if want_queries else None
    key_gradient = keys.new_zeros(keys.shape, dtype=exact) if want_keys else None
    bias = None
    if choices.excluded is not None:
        bias = losses.new_zeros(keys.shape[:2]).masked_fill_(choices.excluded, -math.inf)[:, None]

    with torch.autocast(queries.device.type, enabled=False):
        for groups, rows in _tiles(queries, keys):
            tile, targets = queries[groups, rows], choices.targets[groups, rows, None]
            scores = (tile @ keys[groups].mT).to(exact)
            if bias is not None:
                positives = scores.gather(2, targets)
                scores.add_(bias[groups]).scatter_(2, targets, positives)
            log_p = scores.log_softmax(2)
            log_true = log_p.gather(2, targets)
            losses[groups, rows] = -log_true[..., 0]
            if not (want_queries or want_keys):
                continue
            slope = log_p.clamp_(min=floor).exp_()
            slope = slope.scatter_(2, targets, log_true.expm1()).to(queries.dtype)
            weight = weights[groups, rows, None]
            if query_gradient is not None:
                torch.mul(slope @ keys[groups], weight, out=query_gradient[groups, rows])
            if key_gradient is not None:
                # Weights of at most 1 keep half precision clear of underflow and overflow.
                scale = weight.abs().amax().clamp(min=torch.finfo(weight.dtype).tiny)
                weighted = (tile * (weight / scale)).to(queries.dtype)
                key_gradient[groups].addcmul_(slope.mT @ weighted, scale)
    return losses, query_gradient, key_gradient


def _tiles(queries: Tensor, keys: Tensor) -> Iterator[tuple[slice, slice]]:
    size = CPU_TILE if queries.device.type == "cpu" else GPU_TILE
    num_groups, num_rows = queries.shape[:2]
    rows = max(MIN_ROWS, size // keys.shape[1])
    groups = max(1, rows // num_rows)
    for group in range(0, num_groups, groups):
        for row in range(0, num_rows, rows):
            yield slice(group, group + groups), slice(row, row + rows)


def _at_precision(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the type that `queries @ keys.mT` would use."""
    dtype = torch.promote_types(queries.dtype, keys.dtype)
    if not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    if dtype != torch.float64 and torch.is_autocast_enabled(queries.device.type):
        dtype = torch.get_autocast_dtype(queries.device.type)
    return queries.to(dtype), keys.to(dtype)
