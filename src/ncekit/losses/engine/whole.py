"""A small plain loss in the fewest calls, since at this size a call costs as much as a pass.

The scores' gradient is made in their own memory, along with the loss.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional as F

from ncekit.losses.arguments import Reduction
from ncekit.losses.engine.contrast import Contrast
from ncekit.losses.engine.tiled import differentiable_gradients

LEAST_PROBABILITY = 1e-30


def suits(contrast: Contrast) -> bool:
    """Compilers, `torch.func`, forward-mode autograd and autocast all want plain operations."""
    queries = contrast.queries
    return (
        queries.is_cpu
        and queries.ndim == 2
        and queries.dtype.itemsize >= 4
        and contrast.extra is contrast.excluded is contrast.key_ids is None
        and (contrast.is_symmetric or contrast.self_keys is None)
        and contrast.size > 0
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def evaluate(contrast: Contrast, reduction: Reduction) -> Tensor:
    weight = 1 / len(contrast.targets) if reduction == "mean" else 1.0
    inputs = contrast.queries, contrast.keys, contrast.temperature, contrast.bias
    loss: Tensor = _WholeLoss.apply(*inputs, contrast, weight)
    return loss


class _WholeLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        queries, keys, temperature, bias, contrast, weight = arguments
        ctx.contrast, ctx.weight, ctx.scale = contrast, weight, float(1 / temperature)
        scores = queries.new_empty(len(queries), len(keys))
        scores.addmm_(queries, keys.T, beta=0, alpha=ctx.scale)
        if bias is not None:
            scores.add_(bias)
        rule = _binary if contrast.binary else _two_way if contrast.two_way else _softmax
        loss, gradient = rule(scores, contrast)
        ctx.save_for_backward(queries, keys, gradient)
        return loss.mul_(weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (queries, keys, gradient), contrast = ctx.saved_tensors, ctx.contrast
        wanted = ctx.needs_input_grad[:4]
        if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(upstream):
            weights = (upstream * ctx.weight).expand(len(queries))
            with torch.enable_grad():
                return *differentiable_gradients(contrast, weights, [*wanted, False]), None
        size = upstream.item() * ctx.weight / (1 + contrast.two_way)
        scale, found = size * ctx.scale, list[Tensor | None]([None] * 6)
        if contrast.is_symmetric:  # One product serves both sides.
            gradient = gradient + gradient.T
        if wanted[0] or wanted[2]:
            of_queries = torch.empty_like(queries).addmm_(gradient, keys, beta=0, alpha=scale)
            found[0] = of_queries if wanted[0] else None
        if wanted[1] and not contrast.is_symmetric:
            found[1] = torch.empty_like(keys).addmm_(gradient.T, queries, beta=0, alpha=scale)
        if wanted[2]:
            found[2] = (of_queries * queries).sum() * (-ctx.scale / (1 + contrast.is_symmetric))
        if wanted[3]:
            found[3] = gradient.sum(0).mul_(size)
        return tuple(found)


def _softmax(scores: Tensor, contrast: Contrast) -> tuple[Tensor, Tensor]:
    if contrast.is_symmetric:
        scores.fill_diagonal_(-torch.inf)
    gradient, targets = scores.softmax(1), contrast.targets[:, None]
    chosen = gradient.gather(1, targets)
    gradient.scatter_(1, targets, chosen - 1)
    if chosen.min().item() > LEAST_PROBABILITY:
        return chosen.log_().sum().neg_(), gradient
    return F.cross_entropy(scores, contrast.targets, reduction="sum"), gradient


def _two_way(scores: Tensor, contrast: Contrast) -> tuple[Tensor, Tensor]:
    """The gradient is that of the sum of both directions."""
    gradient, back = scores.softmax(1), scores.softmax(0)
    chosen = gradient.diagonal() * back.diagonal()
    gradient.add_(back).diagonal().sub_(2)
    if chosen.min().item() > LEAST_PROBABILITY:
        return chosen.log_().sum().mul_(-0.5), gradient
    return (scores.log_softmax(0).trace() + scores.log_softmax(1).trace()) / -2, gradient


def _binary(scores: Tensor, contrast: Contrast) -> tuple[Tensor, Tensor]:
    targets = contrast.targets[:, None]
    scores.scatter_(1, targets, scores.gather(1, targets).neg_())
    loss = F.softplus(scores, threshold=40).sum()
    return loss, scores.sigmoid_().scatter_(1, targets, scores.gather(1, targets).neg_())
