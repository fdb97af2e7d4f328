"""The outcomes that a row's real one is ranked against: all that there are, or an even spread."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ncekit.nce.noise.categorical import COMMON, is_discrete
from ncekit.nce.noise.support import Box, BoxTransform

MIN_MARGIN, PILOT_STEPS, MAX_PILOT_COLUMNS = 10, 15, 200


@dataclass(frozen=True)
class Candidates:
    points: Tensor
    """(n, 1 + k, columns), with the real outcome first."""
    log_noise: Tensor
    live: Tensor
    description: str
    scales: Tensor | float = 0.0
    """Of a lattice: each row's width, on the scale that has no bounds."""


@dataclass(frozen=True)
class Range:
    """The values that one column of outcomes can take."""

    box: Box
    listed: Tensor | None = None
    """All of them, if they aren't simply the whole numbers in the box."""
    is_whole: bool = False

    @classmethod
    def of(cls, y: Tensor, stated: Box | None, is_category: bool) -> "Range":
        """Unless the bounds are stated, an end that is seen often is taken for one."""
        (values, counts), whole = y.unique(return_counts=True), not (y % 1).any()
        is_listed = len(values) == 2 or (counts.min() >= COMMON and is_discrete(y))
        if is_category or (stated is None and is_listed):
            return cls(Box(values[:1], values[-1:]), values)
        if stated is not None:
            ends = (stated.low.ceil(), stated.high.floor()) if whole else (stated.low, stated.high)
            return cls(Box(*ends), is_whole=whole)
        low, high = (values.new_tensor([x]) for x in (-math.inf, math.inf))
        if whole:
            low = values[:1] if counts[0] >= COMMON else 0 * values[:1] if values[0] >= 0 else low
            high = values[-1:] if counts[-1] >= COMMON else high
        return cls(Box(low, high), is_whole=whole)

    def every(self, y: Tensor, effort: int, most: int) -> Tensor | None:
        """List the values, to a margin past the data at an open end, unless there are too many."""
        if not self.is_whole:
            return self.listed
        margin = effort * max(MIN_MARGIN, float(y.max() - y.min()))
        low = max(float(self.box.low), float(y.min()) - margin)
        high = min(float(self.box.high), float(y.max()) + margin)
        return torch.arange(low, high + 1, dtype=y.dtype) if high - low < most else None


def all_values(y: Tensor, values: Tensor) -> Candidates:
    """Take each value once, which makes the ranking loss the likelihood itself."""
    places = torch.searchsorted(values, y.contiguous())[:, None] + torch.arange(len(values))
    points = values[places % len(values)]
    words = f"all {len(values)} values from {values[0]:g} to {values[-1]:g}"
    logs = torch.full_like(points, -math.log(len(values)))
    return Candidates(points[..., None], logs, logs.isfinite(), words)


def lattice(
    y: Tensor,
    covariates: Tensor,
    span: Range,
    count: int,
    last: tuple[Candidates, Tensor] | None,
    widening: float = 1.0,
) -> Candidates:
    """Take `count` quantiles of a rough regression, evenly spaced, of which y is one.

    Any of them would have led to the same set, so the ranking stays consistent. Yet they sum to Z
    almost exactly, where random draws would leave an error of 1 / √count. The regression's errors
    follow Student's t(2), whose tails cover most models'. A count is first spread over its step.

    Given the `last` lattice and the model's probabilities on it, it follows the model instead.
    """
    half = 0.5 * span.is_whole

    def spread_of(values: Tensor) -> Tensor:
        return (values + half * (2 * torch.rand_like(values) - 1)).reshape(-1, 1)

    spread = spread_of(y)
    transform = BoxTransform(Box(span.box.low - half, span.box.high + half), spread)
    real = transform.to_real(spread)[0]
    if last is None:
        centres, scale = _pilot(real, covariates)
        scale = widening * scale
    else:
        places, odds = transform.to_real(spread_of(last[0].points))[0].view_as(last[1]), last[1]
        centres = (odds * places).sum(1, keepdim=True)
        scale = 1.2 * (odds * (places - centres).abs()).sum(1, keepdim=True)
        scale += 2 * last[0].scales / odds.shape[1]  # No narrower than the lattice could show.
    own = (real - centres) / scale
    shares = (0.5 + own / (2 * (2 + own**2).sqrt()) + torch.arange(count).double() / count) % 1
    t = torch.cat([own, ((2 * shares - 1) / (2 * shares * (1 - shares)).sqrt())[:, 1:]], 1)
    wanted = (centres + scale * t).reshape(-1, 1)
    points = transform.to_box(wanted)
    reached, log_dets = transform.to_real(points)
    # Far out, the model's own arithmetic overflows, and the map into the support rounds.
    live = ((reached - wanted).abs() < 1e-6).view_as(t) & (t.abs() <= 2 * own.abs().max() + 10)
    logs = log_dets.view_as(t) - 1.5 * (2 + t**2).log() - scale.log()
    points = (points.round() if span.is_whole else points).view(*t.shape, 1)
    points[:, 0, 0], live[:, 0] = y, True
    words, live = "spaced evenly in each row", live & span.box.holds(points)
    return Candidates(
        points.where(live[..., None], points[:, :1]), logs.where(live, 0), live, words, scale
    )


def _pilot(y: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a linear regression with errors of t(2), by reweighting. Return its fit and scale."""
    x = covariates.reshape(len(y), -1)
    x = x[:, : x.shape[1] * (x.shape[1] <= min(MAX_PILOT_COLUMNS, len(y) // 5))]
    x = x - x.mean(0)
    x = torch.cat([torch.ones_like(y), x / (x.square().mean(0).sqrt() + 1e-300)], 1)
    weights, ridge = torch.ones_like(y), 1e-9 * len(y) * torch.eye(x.shape[1])
    for _ in range(PILOT_STEPS):
        centres = x @ torch.linalg.solve(x.T @ (weights * x) + ridge, x.T @ (weights * y))
        sizes = (y - centres).abs()
        scale = (1.2 * sizes.median()).clamp(min=0.05 * sizes.mean() + 1e-9)
        weights = 3 / (2 + (sizes / scale) ** 2)
    return centres, scale
