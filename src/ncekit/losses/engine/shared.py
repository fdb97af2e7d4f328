"""Softmax losses in which one exponential of a score serves its row and its column.

With E = exp(scores), and a and b the inverse sums of its rows and columns, the gradient of the
scores is E × (a + b). So a first pass makes the sums, and a second both gradients: four matrix
products for the two directions, or three where the tiles can be kept. Symmetric scores need only
the tiles on and above the diagonal, which halves that.

Sharing rules out a shift by each row's maximum. Scores near 0 need none, and others get one shift
for all. If that leaves a row out of range, the caller must take the rows one by one.
"""

import math
from itertools import product as every_pair

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.losses.engine.blocks import has_small_scores, piece_size, slices
from ncekit.losses.engine.contrast import Contrast
from ncekit.losses.engine.products import add_product, exponential, product

CPU_SIDE, GPU_SIDE, KEPT = 1024, 4096, 1 << 22
"""A tile's rows and columns, and the scores that may be kept from the first pass to the second."""
LOWEST, HIGHEST, LEAST_SUM, SAMPLED_ROWS = -70.0, 45.0, -40.0, 32
"""In nats from the shift: where scores are cut off, and the least sum that this can't harm."""
TINY = 1e-25
"""Of the largest gradient. Smaller ones would become subnormal, and slow the products."""
Place = tuple[slice, slice]


def can_share(contrast: Contrast) -> bool:
    return contrast.queries.ndim == 2 and (contrast.two_way or contrast.is_symmetric)


class SharedSweep:
    """`dtype` is that of the products, and needs the range of float32."""

    def __init__(self, contrast: Contrast, dtype: torch.dtype) -> None:
        self.contrast, self.dtype, self.wide = contrast, dtype, contrast.sum_dtype
        self.exp_, self.unit = exponential(contrast.queries.device, dtype)
        self.scale = float(1 / contrast.temperature)
        side = CPU_SIDE if contrast.keys.is_cpu else GPU_SIDE
        self.rows = [*slices(len(contrast.keys), piece_size(len(contrast.keys), side))]
        self.places = [
            (rows, columns)
            for rows, columns in every_pair(self.rows, repeat=2)
            if rows.start <= columns.start or not contrast.is_symmetric
        ]
        self.shift = None if has_small_scores(contrast) else self._usual_peak()
        self.kept: dict[int, Tensor] = {}
        self.spare: Tensor | None = None

    def run(self, weights: Tensor, out: dict[str, Tensor]) -> bool:
        """Fill the outputs, unless some row's scores are out of range."""
        needs_gradients = len(out) > 1
        sums = self._sums(KEPT * needs_gradients)
        if self.shift is not None:
            low, high = map(float, sums.aminmax())
            if not math.exp(LEAST_SUM) < low <= high < math.exp(HIGHEST - 1):
                return False
        positives = [torch.linalg.vecdot(*self._pairs(rows)) for rows in self.rows]
        odds = sums.clamp_(min=TINY).log().sub_(torch.cat(positives), alpha=self.scale)
        odds = odds if self.shift is None else odds.add_(self.shift)
        torch.mean(F.softplus(odds, threshold=40), 0, out=out["losses"])
        if needs_gradients:
            self._write_gradients(odds.sigmoid_().mul_(weights), sums, out)
        return True

    def _sums(self, room: int) -> Tensor:
        """Sum the negatives' exponentials: (directions, N). Keep tiles while there is room."""
        contrast = self.contrast
        sums = contrast.queries.new_zeros(
            1 + contrast.two_way, len(contrast.targets), dtype=self.wide
        )
        for number, (rows, columns) in enumerate(self.places):
            tile = self._exponentials(rows, columns)
            sums[0, rows].add_(tile.sum(1))
            if contrast.two_way or rows != columns:
                sums[-1, columns].add_(tile.sum(0))
            if (room := room - tile.numel()) >= 0:
                self.kept[number], self.spare = tile, None
        return sums

    def _write_gradients(self, shares: Tensor, sums: Tensor, out: dict[str, Tensor]) -> None:
        """`shares` are the negatives' probability in each direction, times the row's weight."""
        contrast = self.contrast
        size = float(shares.abs().max()) or 1.0
        factors = (F.hardshrink(shares.div_(size), TINY**0.5) / sums).to(self.dtype)
        of_keys, of_queries = out.get("keys"), out.get("queries")
        if ("temperature" in out and of_queries is None) or (
            of_queries is not None and of_queries.dtype != self.wide
        ):
            of_queries = torch.empty_like(contrast.queries, dtype=self.wide)
        for total in (of_queries, of_keys):
            if total is not None:
                total.zero_()
        for number, place in enumerate(self.places):
            tile = self.kept.pop(number) if number in self.kept else self._exponentials(*place)
            self._add_tile(tile, place, factors, of_queries, of_keys)
        at_targets, scale = shares.sum(0)[:, None], size * self.scale / len(sums)
        for rows in self.rows:
            queries, keys = self._pairs(rows)
            if of_queries is not None:
                of_queries[rows].addcmul_(keys, at_targets[rows], value=-1).mul_(scale)
            if of_keys is not None:
                of_keys.index_add_(0, contrast.targets[rows], queries * at_targets[rows], alpha=-1)
            if "temperature" in out and of_queries is not None:
                out["temperature"].sub_((of_queries[rows] * queries).sum(), alpha=self.scale)
        if of_keys is not None:
            of_keys.mul_(scale)
        if of_queries is not None and out.get("queries", of_queries) is not of_queries:
            out["queries"].copy_(of_queries)

    def _add_tile(
        self,
        tile: Tensor,
        place: Place,
        factors: Tensor,
        of_queries: Tensor | None,
        of_keys: Tensor | None,
    ) -> None:
        contrast, (rows, columns) = self.contrast, place
        tile.mul_(factors[0, rows, None] + factors[-1, columns])
        if self.shift is not None:
            torch.hardshrink(tile, TINY, out=tile)
        keys = contrast.keys[columns].to(self.dtype)
        if contrast.is_symmetric and rows == columns:  # Its two products are one.
            both = product(tile, keys)
            for total in (of_queries, of_keys):
                if total is not None:
                    total[rows].add_(both, alpha=0.5)
            return
        if of_queries is not None:
            add_product(of_queries[rows], tile, keys, False)
        if of_keys is not None:
            add_product(of_keys[columns], tile.T, contrast.queries[rows].to(self.dtype), False)

    def _exponentials(self, rows: slice, columns: slice) -> Tensor:
        """Return exp of a tile's scores less the shift, with 0 for all but the negatives."""
        contrast, tile = self.contrast, self._scores(rows, columns)
        if self.shift is not None:
            tile.sub_(self.shift * self.unit).clamp_(LOWEST * self.unit, HIGHEST * self.unit)
        self.exp_(tile)
        if contrast.key_ids is not None and not contrast.keep_same_id:
            assert contrast.query_ids is not None
            tile.masked_fill_(contrast.query_ids[rows, None] == contrast.key_ids[columns], 0)
        # The targets lie on the diagonal or, for two views side by side, half of the way along.
        half = len(contrast.keys) // 2 * contrast.is_symmetric
        for offset in {x + rows.start - columns.start for x in (0, half, -half)}:
            if -len(tile) < offset < tile.shape[1]:
                tile.diagonal(offset).zero_()
        return tile

    def _scores(self, rows: slice, columns: slice) -> Tensor:
        queries, keys = self.contrast.queries[rows], self.contrast.keys[columns].to(self.dtype)
        # A tile on the diagonal must be truly symmetric. Scaled queries would round, which shows
        # in narrow or large scores.
        shows = self.dtype != self.wide or self.shift is not None
        is_late = self.contrast.is_symmetric and rows == columns and shows
        queries = queries if is_late else queries.to(self.wide) * (self.scale * self.unit)
        fits = self.spare is not None and self.spare.shape == (len(queries), len(keys))
        self.spare = product(queries.to(self.dtype), keys.T, self.spare if fits else None)
        return self.spare.mul_(self.scale * self.unit) if is_late else self.spare

    def _pairs(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Return some queries, and the keys that they should pick."""
        queries, keys, targets = self.contrast[:3]
        return queries[rows].to(self.wide), keys.index_select(0, targets[rows]).to(self.wide)

    def _usual_peak(self) -> float:
        """Estimate a typical row's best negative, as its third best score, to pass over its own."""
        queries, keys = self.contrast.queries, self.contrast.keys[: 4 * CPU_SIDE]
        scores = queries[:: 1 + len(queries) // SAMPLED_ROWS].to(self.wide) @ keys.to(self.wide).T
        return float((scores * self.scale).topk(min(3, len(keys))).values[:, -1].median())
