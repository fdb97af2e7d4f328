"""Bounds on columns, and the map from within them to all of space."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError

# A value on a bound is taken to be this share of the typical distance inside it.
MARGIN = 1e-6
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Box:
    """Each column's bounds, infinite where there is none."""

    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, rows: Tensor, support: Any, name: str = "support") -> "Box":
        """Read `(low, high)`, and check that the box holds `rows`.

        Each bound is None, a number, or one for each column.
        """
        support = UNBOUNDED if support is None else support
        try:
            sides = (np.asarray(x, float).ravel() for x in support)
            low, high = (np.where(np.isnan(x), y, x) for x, y in zip(sides, UNBOUNDED, strict=True))
            box = cls(*(torch.tensor(np.broadcast_to(x, rows.shape[1])) for x in (low, high)))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must be (low, high), where each is None, a number, or one for each of "
                f"the {rows.shape[1]} columns, not {support!r}."
            ) from error
        if (box.low >= box.high).any():
            raise InputError(
                f"{name} must have its low bound first, unlike {support!r}."
                + " For two columns, that is ((low, low), (high, high))." * (rows.shape[1] == 2)
            )
        if outside := int((~box.holds(rows)).sum()):
            raise InputError(f"{outside:,} data points lie outside the {name}. Widen it.")
        return box

    def holds(self, rows: Tensor) -> Tensor:
        """Tell whether each row lies within the bounds."""
        return ((rows >= self.low) & (rows <= self.high)).all(-1)

    def take(self, columns: Tensor) -> "Box":
        return Box(self.low[columns], self.high[columns])

    def reflect(self, rows: Tensor) -> Tensor:
        """Fold rows back inside, as mirrors at the bounds would."""
        width = self.high - self.low
        folded = self.high - ((rows - self.low).remainder(2 * width) - width).abs()
        rows = torch.where(rows < self.low, 2 * self.low - rows, rows)
        rows = torch.where(rows > self.high, 2 * self.high - rows, rows)
        return folded.where(width.isfinite(), rows)


class BoxTransform:
    """A bijection from a box onto all of space, which also standardises `rows`.

    An interval is mapped by the normal quantile, so that a Gaussian outside is a uniform inside. A
    half-line is mapped by the logarithm.
    """

    def __init__(self, box: Box, rows: Tensor) -> None:
        above, below = box.low.isfinite(), box.high.isfinite()
        self.box, self.interval, self.half = box, above & below, above ^ below
        self.origin = box.low.where(above, box.high.where(below, 0))
        distance = (rows - self.origin).mean(0).where(self.half, 1)
        self.unit = (box.high - box.low).where(self.interval, distance)
        self.mean, self.scale = rows.new_zeros(()), rows.new_ones(())
        unbounded = self.to_real(rows)[0]
        self.mean, self.scale = unbounded.mean(0), unbounded.std(0)

    def to_real(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed rows, and the log of the Jacobian's determinant."""
        x = (rows - self.origin) / self.unit
        log_dets = torch.zeros_like(x)
        x = x.where((x > 0) | ~(self.half | self.interval), MARGIN)
        x = x.where((x < 1) | ~self.interval, 1 - MARGIN)
        x[:, self.half] = logs = x[:, self.half].log()
        x[:, self.interval] = z = torch.special.ndtri(x[:, self.interval])
        log_dets[:, self.half] = -logs
        log_dets[:, self.interval] = (z**2 + math.log(2 * math.pi)) / 2
        log_dets = log_dets - (self.unit.abs() * self.scale).log()
        return (x - self.mean) / self.scale, log_dets.sum(1)

    def to_box(self, unbounded: Tensor) -> Tensor:
        """Map transformed rows back into the box."""
        x = unbounded * self.scale + self.mean
        x = x.exp().where(self.half, torch.special.ndtr(x).where(self.interval, x))
        return (self.origin + self.unit * x).clamp(self.box.low, self.box.high)
