"""The sweep over tiles, wrapped for autograd and `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses.arguments import Reduction
from ncekit.losses.engine import dense
from ncekit.losses.engine.contrast import DIFFERENTIABLE, FLAGS, Contrast
from ncekit.losses.engine.sweep import allocate_results, sweep

MAX_SECOND_ORDER = 1 << 26
POSITIONS = [Contrast._fields.index(name) for name in DIFFERENTIABLE]


def evaluate(
    contrast: Contrast, reduction: Reduction, weights: Tensor | None, tally: bool
) -> tuple[Tensor, Tensor | None]:
    queries, sum_dtype = contrast.queries, contrast.sum_dtype
    if isinstance(temperature := contrast.temperature, Tensor):
        temperature = temperature.to(queries.device, sum_dtype)
    else:
        temperature = queries.new_full((), temperature, dtype=sum_dtype)
    # A view, since torch.compile refuses one tensor as two arguments.
    keys = contrast.keys.view_as(queries) if contrast.keys is queries else contrast.keys
    contrast = contrast._replace(keys=keys, temperature=temperature)
    weights = (
        queries.new_ones(contrast.targets.shape, dtype=sum_dtype) if weights is None else weights
    )
    if reduction == "mean":
        weights = weights / weights.numel()
    dtype, device = queries.dtype, queries.device.type
    if dtype != torch.float64 and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    wanted = [
        torch.is_grad_enabled() and x is not None and x.requires_grad for x in _inputs(contrast)
    ]
    loss, tallies = _TiledLoss.apply(*contrast, weights, dtype, wanted, reduction == "none", tally)
    return loss, tallies if tally else None


class _TiledLoss(torch.autograd.Function):
    """The tiled loss as an autograd function.

    A reduced loss gets its gradients in the forward pass. A loss for each row needs a second pass.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        *fields, weights, ctx.dtype, wanted, ctx.by_row, tally = arguments
        contrast, ctx.flags, ctx.wanted = Contrast(*fields), fields[-FLAGS:], wanted
        now = [x and not ctx.by_row for x in wanted]
        rows, tallies, *gradients = _run_sweep(contrast, weights, ctx.dtype, now, tally)
        ctx.gradients = gradients if any(now) else None
        ctx.save_for_backward(*fields[:-FLAGS], weights)
        ctx.mark_non_differentiable(tallies)
        rows, wide = rows * weights, rows.dtype if rows.is_mps else torch.float64
        return rows if ctx.by_row else rows.sum(dtype=wide).to(rows.dtype), tallies

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, weights = ctx.saved_tensors
        contrast = Contrast(*tensors, *ctx.flags)
        if torch.compiler.is_compiling():
            gradients = ctx.gradients and [x * upstream for x in ctx.gradients]
        elif torch.is_grad_enabled():
            gradients = differentiable_gradients(contrast, weights * upstream, ctx.wanted)
        else:
            # They are handed over, not copied, so a second backward pass makes them again.
            gradients, ctx.gradients = ctx.gradients, None
            if gradients and not (upstream.is_cpu and upstream.item() == 1):
                gradients = [x.mul_(upstream) for x in gradients]
        if not gradients:
            gradients = _run_sweep(contrast, weights * upstream, ctx.dtype, ctx.wanted, False)[2:]
        results: list[Tensor | None] = [None] * (len(contrast) + 5)
        for position, gradient, wanted in zip(POSITIONS, gradients, ctx.wanted, strict=True):
            results[position] = gradient if wanted else None
        return tuple(results)


def _inputs(contrast: Contrast) -> list[Any]:
    return [contrast[position] for position in POSITIONS]


def differentiable_gradients(contrast: Contrast, weights: Tensor, wanted: list[bool]) -> list[Any]:
    """Compute the gradients densely and with a graph, for second derivatives."""
    if contrast.size > MAX_SECOND_ORDER:
        raise InputError(
            f"A second derivative (create_graph=True) stores all {contrast.size:,} scores, and the "
            f"limit is {MAX_SECOND_ORDER:,}. Use a smaller batch, or first derivatives only."
        )
    # Views keep each input's own gradient apart, where one input was made from another.
    pairs = zip(DIFFERENTIABLE, _inputs(contrast), wanted, strict=True)
    inputs = {name: x.view_as(x) for name, x, want in pairs if want}
    rows = dense.evaluate(contrast._replace(**inputs), "none")[0]
    found = iter(torch.autograd.grad(rows, list(inputs.values()), weights, create_graph=True))
    return [next(found) if want else None for want in wanted]


def _run_sweep(
    contrast: Contrast, weights: Tensor, dtype: torch.dtype, wanted: list[bool], tally: bool
) -> list[Tensor]:
    """Call `sweep`, through the custom operator if the compiler is tracing."""
    if not torch.compiler.is_compiling():
        return sweep(contrast, weights, dtype, wanted, tally)
    tensors, flags = list(contrast[:-FLAGS]), list(contrast[-FLAGS:])
    results: list[Tensor] = _operator(tensors, flags, weights, dtype, wanted, tally)
    return results


@torch.library.custom_op(
    "ncekit::sweep",
    mutates_args=(),
    schema="(Tensor?[] tensors, bool[] flags, Tensor weights, ScalarType dtype, bool[] wanted, "
    "bool tally) -> Tensor[]",
)
def _operator(tensors: Any, flags: Any, *options: Any) -> list[Tensor]:
    """Hide the sweep from the compiler, which would unroll its loop and might keep every tile."""
    return sweep(Contrast(*tensors, *flags), *options)


@_operator.register_fake
def _shapes(tensors: Any, flags: Any, _: Tensor, __: torch.dtype, *options: Any) -> list[Tensor]:
    return allocate_results(Contrast(*tensors, *flags), *options)
