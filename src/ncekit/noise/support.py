"""Bounds on columns, and noise that stays within them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.noise.base import Noise

# A value on a bound is taken to be this share of the typical distance inside it.
MARGIN = 1e-6


@dataclass(frozen=True)
class Box:
    """Each column's bounds, infinite where there is none."""

    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, rows: Tensor, support: Any) -> "Box":
        """From `(low, high)`, each None, a number, or one for each column. It must hold `rows`."""
        try:
            low, high = (
                np.where(np.isnan(side := np.array(given, float).ravel()), default, side)
                for given, default in zip(
                    (None, None) if support is None else support, (-np.inf, np.inf), strict=True
                )
            )
            box = cls(*(torch.tensor(np.broadcast_to(x, rows.shape[1])) for x in (low, high)))
        except (TypeError, ValueError) as error:
            raise InputError(
                "support must be (low, high), where each is None, a number, or one for each of "
                f"the {rows.shape[1]} columns, not {support!r}."
            ) from error
        if (box.low >= box.high).any():
            raise InputError(f"support must have its low bound first, unlike {support!r}.")
        if outside := int((~box.holds(rows)).sum()):
            raise InputError(f"{outside:,} data points lie outside the support. Widen it.")
        return box

    def holds(self, rows: Tensor) -> Tensor:
        return ((rows >= self.low) & (rows <= self.high)).all(1)

    def take(self, columns: Tensor) -> "Box":
        return Box(self.low[columns], self.high[columns])

    def reflect(self, rows: Tensor) -> Tensor:
        """Fold rows back inside, as mirrors at the bounds would."""
        width = self.high - self.low
        folded = self.high - ((rows - self.low).remainder(2 * width) - width).abs()
        rows = torch.where(rows < self.low, 2 * self.low - rows, rows)
        rows = torch.where(rows > self.high, 2 * self.high - rows, rows)
        return folded.where(width.isfinite(), rows)


class Opening:
    """A map from a box onto all of space, which also standardises `rows`.

    An interval opens by the normal quantile, so that a Gaussian outside is a uniform inside. A
    half-line opens by the logarithm.
    """

    def __init__(self, box: Box, rows: Tensor) -> None:
        above, below = box.low.isfinite(), box.high.isfinite()
        self.box, self.interval, self.half = box, above & below, above ^ below
        self.origin = box.low.where(above, box.high.where(below, 0))
        distance = (rows - self.origin).mean(0).where(self.half, 1)
        self.unit = (box.high - box.low).where(self.interval, distance)
        self.mean, self.scale = rows.new_zeros(()), rows.new_ones(())
        opened = self.open(rows)[0]
        self.mean, self.scale = opened.mean(0), opened.std(0)

    def open(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The rows outside, and the log of the Jacobian's determinant."""
        x = (rows - self.origin) / self.unit
        slopes = torch.zeros_like(x)
        x[:, self.half] = logs = x[:, self.half].clamp(min=MARGIN).log()
        x[:, self.interval] = z = torch.special.ndtri(x[:, self.interval].clamp(MARGIN, 1 - MARGIN))
        slopes[:, self.half], slopes[:, self.interval] = -logs, (z**2 + math.log(2 * math.pi)) / 2
        return (x - self.mean) / self.scale, (slopes - (self.unit.abs() * self.scale).log()).sum(1)

    def close(self, opened: Tensor) -> Tensor:
        x = opened * self.scale + self.mean
        x = x.exp().where(self.half, torch.special.ndtr(x).where(self.interval, x))
        return (self.origin + self.unit * x).clamp(self.box.low, self.box.high)


class Within(Noise):
    """Noise in opened space, seen from inside the box."""

    def __init__(self, opening: Opening, noise: Noise) -> None:
        super().__init__()
        self.opening, self.noise = opening, noise

    def forward(self, rows: Tensor) -> Tensor:
        opened, slope = self.opening.open(rows)
        return (self.noise.log_prob(opened) + slope).where(self.opening.box.holds(rows), -math.inf)

    def draw(self, count: int) -> Tensor:
        return self.opening.close(self.noise.draw(count))

    def describe(self) -> str:
        bounded = (self.opening.interval | self.opening.half).any()
        return self.noise.describe() + " mapped into the support" * bool(bounded)
