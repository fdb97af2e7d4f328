"""Losses and gradients in one pass and three matrix products, in memory linear in N + M.

A panel is some queries with all of their candidates. It is made and read a block of keys at a
time, while the block is in the processor's cache, and then read again for the gradients.
"""

import math
from collections.abc import Iterator
from operator import itemgetter

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.engine.contrast import BY_KEY, BY_QUERY, DIFFERENTIABLE, Contrast
from ncekit.losses.engine.places import Places
from ncekit.losses.engine.products import add_product, has_bfloat16, product
from ncekit.losses.engine.rules import FLOORS, Binary, Outcome, Softmax
from ncekit.losses.engine.tally import take_census, tally_up

# Scores in a block, scores in a panel, and the rows that make a matrix product efficient.
# Larger blocks are no faster in float32, and oneDNN's longer sums lose accuracy.
CPU_SIZES, GPU_SIZES = (1 << 20, 1 << 25, 1024), (1 << 25, 1 << 25, 256)
MIN_ROWS = 64


def blank(contrast: Contrast, wanted: list[bool], tally: bool) -> list[Tensor]:
    """Room for the losses, the tallies and each of `DIFFERENTIABLE`'s gradients."""
    queries, rows = contrast.queries, contrast.targets.shape
    shapes = [rows, (*rows, 2) if tally else (0,)]
    for name, want in zip(DIFFERENTIABLE, wanted, strict=True):
        shapes.append(getattr(contrast, name).shape if want else (0,))
    types = [contrast.exact] * len(shapes)
    # It is written once, and bfloat16 has the range for it. float16 must wait for the loss's scale.
    if queries.dtype == torch.bfloat16:
        types[2] = queries.dtype
    return [queries.new_empty(size, dtype=kind) for size, kind in zip(shapes, types, strict=True)]


def sweep(
    contrast: Contrast, weights: Tensor, dtype: torch.dtype, wanted: list[bool], tally: bool
) -> list[Tensor]:
    """What `blank` lists. The gradients are those of the losses' sum, weighted by `weights`."""
    results, device = blank(contrast, wanted, tally), contrast.queries.device
    if device.type == "cpu" and not (dtype == torch.bfloat16 and has_bfloat16(device)):
        dtype = contrast.exact
    lead = contrast.targets.shape[:-1]

    def grouped(x: Tensor) -> Tensor:
        return x.reshape(math.prod(lead), *x.shape[len(lead) :])

    names = ("losses", "tallies", *DIFFERENTIABLE)
    outputs = {
        name: x.zero_() if name == "temperature" else grouped(x)
        for name, x, want in zip(names, results, (True, tally, *wanted), strict=True)
        if want
    }
    with torch.autocast(device.type, enabled=False):
        contrast = contrast.changed(BY_QUERY + BY_KEY, grouped)
        _Sweep(contrast, dtype, outputs).run(grouped(weights))
    return results


class _Sweep:
    def __init__(self, contrast: Contrast, dtype: torch.dtype, outputs: dict[str, Tensor]) -> None:
        # Keys are widened a block at a time, which spares a large copy.
        narrow = min(contrast.keys.dtype, dtype, key=lambda x: x.itemsize)
        self.contrast = contrast._replace(keys=contrast.keys.to(narrow))
        self.dtype, self.exact, self.outputs = dtype, contrast.exact, outputs
        self.learning = any(name in outputs for name in DIFFERENTIABLE)
        self.shift = not _is_tame(contrast)
        block, panel, rows = CPU_SIZES if contrast.keys.is_cpu else GPU_SIZES
        (groups, count), keys = contrast.targets.shape, contrast.keys.shape[1]
        self.rows = _even(count, max(block // keys, min(rows, max(MIN_ROWS, panel // keys))))
        self.groups = _even(groups, max(1, block // (count * keys)))
        self.columns = _even(keys, max(1, block // self.rows))
        size = self.groups * self.rows * self.columns
        kept = math.ceil(keys / self.columns) if self.learning else 1
        self.buffers = [contrast.keys.new_empty(size, dtype=dtype) for _ in range(kept)]
        # Scores that go straight into exp gain nothing from being widened first.
        self.widen = dtype != self.exact and (self.shift or contrast.binary or "tallies" in outputs)
        self.scratch = contrast.keys.new_empty(size * self.widen, dtype=self.exact)

    def run(self, weights: Tensor) -> None:
        for groups in _slices(len(weights), self.groups):
            whole = self.contrast.changed(BY_QUERY + BY_KEY, itemgetter(groups))
            for rows in _slices(weights.shape[1], self.rows):
                panel = whole.changed(BY_QUERY, itemgetter((slice(None), rows)))
                self._panel(panel, (groups, rows), weights[groups, rows, None])

    def _panel(self, panel: Contrast, place: tuple[slice, slice], weights: Tensor) -> None:
        queries = panel.queries.to(self.exact) / panel.temperature
        rule = Binary() if panel.binary else Softmax(self.shift, self.dtype == torch.float16)
        targets, selves = Places(panel.targets), Places(panel.selves)
        positives, blocks, censuses = torch.zeros_like(queries[..., :1]), [], []
        for part, first, block, scores in self._blocks(panel, queries.to(self.dtype)):
            targets.take(scores, first, positives)
            selves.put(scores, first, -math.inf)
            part.hide(scores)
            if "tallies" in self.outputs:
                censuses.append(take_census(part, scores))
            rule.read(scores)
            if self.learning:
                blocks.append((first, block if block is scores else block.copy_(scores)))
        outcome = rule.finish(positives)
        self.outputs["losses"][place] = outcome.losses[..., 0]
        if censuses:
            self.outputs["tallies"][place] = tally_up(censuses, positives)
        if self.learning:
            slopes = _slopes(blocks, outcome, targets)
            self._gradients(panel, place, queries, outcome.factor * weights, slopes)

    def _blocks(
        self, panel: Contrast, queries: Tensor
    ) -> Iterator[tuple[Contrast, int, Tensor, Tensor]]:
        """Each block's keys, its first column, its memory, and its scores."""
        count = panel.keys.shape[1]
        for number, columns in enumerate(_slices(count, self.columns)):
            part = panel.changed(BY_KEY, itemgetter((slice(None), columns)))
            shape = (*panel.targets.shape, part.keys.shape[1])
            room = _carved(self.buffers[slot := number % len(self.buffers)], shape)
            block = scores = product(queries, part.keys.to(self.dtype).mT, room)
            if block.numel() == len(self.buffers[slot]):
                self.buffers[slot] = block.view(-1)
            if self.widen:
                scores = _carved(self.scratch, shape).copy_(block)
            if part.bias is not None:
                scores.add_(part.bias[:, None])
            yield part, columns.start, block, scores
        if panel.own is not None:
            own = panel.own.to(self.exact, copy=True)
            yield panel._replace(excluded=None, key_ids=None, keep_same_id=False), count, own, own

    def _gradients(
        self,
        panel: Contrast,
        place: tuple[slice, slice],
        queries: Tensor,
        factor: Tensor,
        slopes: Iterator[tuple[int, Tensor]],
    ) -> None:
        out, fresh = self.outputs, place[1].start == 0
        factor = F.hardshrink(factor, torch.finfo(self.exact).tiny * 1e8)
        # float16 would underflow at the true size, so that is applied outside the product.
        scale = factor.abs().amax().clamp(min=1e-30) if self.dtype == torch.float16 else None
        shares = factor if scale is None else factor / scale
        pulls = {"keys": (queries * shares).to(self.dtype), "bias": shares.to(self.dtype)}
        total = torch.empty_like(queries, memory_format=torch.contiguous_format)
        for first, slope in slopes:
            if first == panel.keys.shape[1]:
                if "own" in out:
                    out["own"][place] = slope * factor
                continue
            columns = slice(first, first + slope.shape[2])
            if "queries" in out or "temperature" in out:
                add_product(total, slope, panel.keys[:, columns].to(self.dtype), first == 0)
            for name in pulls.keys() & out.keys():
                into = out[name][place[0], columns]
                into = into if name == "keys" else into[..., None]
                add_product(into, slope.mT, pulls[name], fresh, scale)
        if "temperature" in out:
            out["temperature"] -= (
                (total * queries).sum(2, True) * factor
            ).sum() / panel.temperature
        if "queries" in out:
            torch.mul(total, factor / panel.temperature, out=out["queries"][place])


def _slopes(
    blocks: list[tuple[int, Tensor]], outcome: Outcome, targets: Places
) -> Iterator[tuple[int, Tensor]]:
    for number, (first, block) in enumerate(blocks):
        if outcome.rescalings is not None:
            block.mul_(outcome.rescalings[number].to(block.dtype))
        targets.put(block, first, outcome.at_target)
        yield first, block


def _is_tame(contrast: Contrast) -> bool:
    """Whether no score is far from 0, as with cosines, so that exp needs no maximum taken out."""
    queries, keys = contrast.queries, contrast.keys
    plain = contrast.bias is None and contrast.own is None and contrast.excluded is None
    if not (plain and keys.is_cpu and min(queries.shape[1], keys.shape[1]) > 2 * keys.shape[2]):
        return False
    a, b = (torch.linalg.vector_norm(x, dim=2).amax().item() for x in (queries, keys))
    return bool(a * b < -FLOORS[torch.float32] * abs(float(contrast.temperature)))


def _even(count: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most`."""
    return math.ceil(count / math.ceil(count / most))


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))


def _carved(buffer: Tensor, shape: tuple[int, ...]) -> Tensor:
    return buffer[: math.prod(shape)].view(shape)
