"""Losses and gradients in one pass and three matrix products, in memory linear in N + M.

A panel is some queries with all of their candidates. It is made and read a block of keys at a
time, while the block is in the processor's cache, and then read again for the gradients.
"""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.arguments import Reduction
from ncekit.losses.engine.blocks import (
    BinaryRule,
    ColumnIndex,
    PanelLoss,
    SoftmaxRule,
    combine_counts,
    count_block,
    has_small_scores,
    piece_size,
    slices,
)
from ncekit.losses.engine.contrast import BY_KEY, BY_QUERY, DIFFERENTIABLE, FLAGS, Contrast
from ncekit.losses.engine.dense import differentiable_gradients
from ncekit.losses.engine.products import add_product, product
from ncekit.losses.engine.shared import SharedSweep, can_share
from ncekit.precision import has_bfloat16

# Scores in a block, scores in a panel, and the rows that make a matrix product efficient.
# Larger blocks are no faster in float32, and oneDNN's longer sums lose accuracy.
CPU_SIZES, GPU_SIZES = (1 << 20, 1 << 25, 1024), (1 << 25, 1 << 25, 256)
MIN_ROWS = 64
POSITIONS = [Contrast._fields.index(name) for name in DIFFERENTIABLE]


def allocate_results(contrast: Contrast, wanted: list[bool], tally: bool) -> list[Tensor]:
    """Allocate tensors for the losses, the tallies and each of `DIFFERENTIABLE`'s gradients."""
    queries, rows = contrast.queries, contrast.targets.shape
    shapes = [rows, (*rows, 2) if tally else (0,)]
    for name, want in zip(DIFFERENTIABLE, wanted, strict=True):
        shapes.append(getattr(contrast, name).shape if want else (0,))
    types = [contrast.sum_dtype] * len(shapes)
    # It is written once, and bfloat16 has the range for it. float16 must wait for the loss's scale.
    if queries.dtype == torch.bfloat16:
        types[2] = queries.dtype
    return [queries.new_empty(size, dtype=kind) for size, kind in zip(shapes, types, strict=True)]


def sweep(
    contrast: Contrast, weights: Tensor, dtype: torch.dtype, wanted: list[bool], tally: bool
) -> list[Tensor]:
    """Compute the tensors that `allocate_results` lists, multiplying in `dtype`.

    The gradients are those of the losses' sum, weighted by `weights`.
    """
    results, device = allocate_results(contrast, wanted, tally), contrast.queries.device
    if device.type == "cpu" and not (dtype == torch.bfloat16 and has_bfloat16(device)):
        dtype = contrast.sum_dtype
    names = ("losses", "tallies", *DIFFERENTIABLE)
    found = zip(names, results, (True, tally, *wanted), strict=True)
    outputs = {name: x.zero_() if name == "temperature" else x for name, x, want in found if want}
    leading = contrast.targets.shape[:-1]

    def grouped(x: Tensor) -> Tensor:
        return x.reshape(math.prod(leading), *x.shape[len(leading) :]) if x.ndim else x

    with torch.autocast(device.type, enabled=False):
        may_share = can_share(contrast) and dtype != torch.float16 and not tally
        if may_share and SharedSweep(contrast, dtype).run(weights, outputs):
            return results
        if contrast.two_way:
            del results, outputs
            return _each_way(contrast, weights, dtype, wanted)
        contrast = contrast.map_fields(BY_QUERY + BY_KEY, grouped)
        _Sweep(contrast, dtype, {x: grouped(y) for x, y in outputs.items()}).run(grouped(weights))
    return results


def _each_way(
    contrast: Contrast, weights: Tensor, dtype: torch.dtype, wanted: list[bool]
) -> list[Tensor]:
    """Sweep the two directions apart, and add up their results."""
    forth, back = contrast.directions()
    results = sweep(forth, weights / 2, dtype, wanted, False)
    losses, _, keys, queries, *rest = sweep(
        back, weights / 2, dtype, [*wanted[1::-1], *wanted[2:]], False
    )
    for total, part in zip(results[2:], (queries, keys, *rest), strict=True):
        total.add_(part)
    results[0].lerp_(losses, 0.5)
    return results


class _Sweep:
    """One pass over a contrast with a single leading dimension, which fills `outputs`."""

    def __init__(self, contrast: Contrast, dtype: torch.dtype, outputs: dict[str, Tensor]) -> None:
        # Keys are widened a block at a time, which spares a large copy.
        narrow = min(contrast.keys.dtype, dtype, key=lambda x: x.itemsize)
        self.contrast = contrast._replace(keys=contrast.keys.to(narrow))
        self.dtype, self.sum_dtype, self.outputs = dtype, contrast.sum_dtype, outputs
        self.needs_gradients = any(name in outputs for name in DIFFERENTIABLE)
        self.shift = not has_small_scores(contrast)
        block, panel, rows = CPU_SIZES if contrast.keys.is_cpu else GPU_SIZES
        (groups, count), keys = contrast.targets.shape, contrast.keys.shape[1]
        self.rows = piece_size(count, max(block // keys, min(rows, max(MIN_ROWS, panel // keys))))
        self.groups = piece_size(groups, max(1, block // (count * keys)))
        self.columns = piece_size(keys, max(1, block // self.rows))
        size = self.groups * self.rows * self.columns
        kept = math.ceil(keys / self.columns) if self.needs_gradients else 1
        self.buffers = [contrast.keys.new_empty(size, dtype=dtype) for _ in range(kept)]
        # Scores that go straight into exp gain nothing from being widened first.
        reads_scores = self.shift or contrast.binary or "tallies" in outputs
        self.widen = dtype != self.sum_dtype and reads_scores
        self.scratch = contrast.keys.new_empty(size * self.widen, dtype=self.sum_dtype)

    def run(self, weights: Tensor) -> None:
        for groups in slices(len(weights), self.groups):
            whole = self.contrast.map_fields(BY_QUERY + BY_KEY, itemgetter(groups))
            for rows in slices(weights.shape[1], self.rows):
                panel = whole.map_fields(BY_QUERY, itemgetter((slice(None), rows)))
                self._run_panel(panel, (groups, rows), weights[groups, rows, None])

    def _run_panel(self, panel: Contrast, place: tuple[slice, slice], weights: Tensor) -> None:
        """Write one panel's losses, tallies and gradients at `place` in the outputs."""
        queries = panel.queries.to(self.sum_dtype) / panel.temperature
        is_half = self.dtype == torch.float16
        rule = BinaryRule() if panel.binary else SoftmaxRule(self.shift, normalise=is_half)
        targets, selves = ColumnIndex(panel.targets), ColumnIndex(panel.self_keys)
        positives, blocks, counts = torch.zeros_like(queries[..., :1]), [], []
        for part, first, block, scores in self._blocks(panel, queries.to(self.dtype)):
            targets.take(scores, first, positives)
            selves.put(scores, first, -math.inf)
            part.mask_(scores)
            if "tallies" in self.outputs:
                counts.append(count_block(part, scores))
            rule.read(scores)
            if self.needs_gradients:
                blocks.append((first, block if block is scores else block.copy_(scores)))
        result = rule.finish(positives)
        self.outputs["losses"][place] = result.losses[..., 0]
        if counts:
            self.outputs["tallies"][place] = combine_counts(counts, positives)
        if self.needs_gradients:
            gradients = _score_gradients(blocks, result, targets)
            self._write_gradients(panel, place, queries, result.factor * weights, gradients)

    def _blocks(
        self, panel: Contrast, queries: Tensor
    ) -> Iterator[tuple[Contrast, int, Tensor, Tensor]]:
        """Yield each block's part of the panel, its first column, its memory, and its scores."""
        count = panel.keys.shape[1]
        for number, columns in enumerate(slices(count, self.columns)):
            part = panel.map_fields(BY_KEY, itemgetter((slice(None), columns)))
            shape = (*panel.targets.shape, part.keys.shape[1])
            out = _view_of(self.buffers[slot := number % len(self.buffers)], shape)
            block = scores = product(queries, part.keys.to(self.dtype).mT, out)
            if block.numel() == len(self.buffers[slot]):
                self.buffers[slot] = block.view(-1)
            if self.widen:
                scores = _view_of(self.scratch, shape).copy_(block)
            if part.bias is not None:
                scores.add_(part.bias[:, None])
            yield part, columns.start, block, scores
        if panel.extra is not None:
            scores = panel.extra.to(self.sum_dtype, copy=True)
            unmasked = panel._replace(excluded=None, key_ids=None, keep_same_id=False)
            yield unmasked, count, scores, scores

    def _write_gradients(
        self,
        panel: Contrast,
        place: tuple[slice, slice],
        queries: Tensor,
        factor: Tensor,
        score_gradients: Iterator[tuple[int, Tensor]],
    ) -> None:
        """Carry the gradients of a panel's scores back to the inputs that want one."""
        out, fresh = self.outputs, place[1].start == 0
        factor = F.hardshrink(factor, torch.finfo(self.sum_dtype).tiny * 1e8)
        # float16 would underflow at the true size, so that is applied outside the product.
        scale = factor.abs().amax().clamp(min=1e-30) if self.dtype == torch.float16 else None
        scaled = factor if scale is None else factor / scale
        multipliers = {"keys": (queries * scaled).to(self.dtype), "bias": scaled.to(self.dtype)}
        total = torch.empty_like(queries, memory_format=torch.contiguous_format)
        for first, gradient in score_gradients:
            if first == panel.keys.shape[1]:
                if "extra" in out:
                    out["extra"][place] = gradient * factor
                continue
            columns = slice(first, first + gradient.shape[2])
            if "queries" in out or "temperature" in out:
                add_product(total, gradient, panel.keys[:, columns].to(self.dtype), first == 0)
            for name in multipliers.keys() & out.keys():
                into = out[name][place[0], columns]
                into = into if name == "keys" else into[..., None]
                add_product(into, gradient.mT, multipliers[name], fresh, scale)
        if "temperature" in out:
            by_row = (total * queries).sum(2, True) * factor
            out["temperature"] -= by_row.sum() / panel.temperature
        if "queries" in out:
            torch.mul(total, factor / panel.temperature, out=out["queries"][place])


def _score_gradients(
    blocks: list[tuple[int, Tensor]], result: PanelLoss, targets: ColumnIndex
) -> Iterator[tuple[int, Tensor]]:
    """Rescale each block and fill in its targets. Yield its first column and its gradients."""
    for number, (first, block) in enumerate(blocks):
        if result.rescalings is not None:
            block.mul_(result.rescalings[number].to(block.dtype))
        targets.put(block, first, result.at_target)
        yield first, block


def _view_of(buffer: Tensor, shape: tuple[int, ...]) -> Tensor:
    return buffer[: math.prod(shape)].view(shape)


def evaluate_tiled(
    contrast: Contrast, reduction: Reduction, weights: Tensor | None, tally: bool
) -> tuple[Tensor, Tensor | None]:
    """Run the sweep under autograd and `torch.compile`."""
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
        torch.is_grad_enabled() and x is not None and x.requires_grad for x in contrast.inputs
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
