"""Figures that come from a loss's own pass over the scores."""

import math

import torch
from torch import Tensor

from ncekit.losses.gathering import Group, total


class Stats:
    """Means over all queries of the calls that it was given to, as `stats=`.

    >>> from ncekit.losses import info_nce
    >>> loss = info_nce(torch.eye(4), torch.eye(4), temperature=0.01, stats=(stats := Stats()))
    >>> stats
    Stats(accuracy=1, bound=1.386, candidates=4)
    """

    def __init__(self) -> None:
        self._sums: Tensor | None = None

    @property
    def accuracy(self) -> float:
        """How often the best candidate is a positive. Equal scores count as chance."""
        return self._mean(0)

    @property
    def bound(self) -> float:
        """log(candidates) − loss, in nats: a bound on information if negatives are independent."""
        return self._mean(1)

    @property
    def candidates(self) -> float:
        """How many a query has, its positive included."""
        return self._mean(2)

    def __repr__(self) -> str:
        figures = f"accuracy={self.accuracy:.4g}, bound={self.bound:.4g}"
        return f"Stats({figures}, candidates={self.candidates:g})"

    def _add(self, loss: Tensor, tallies: Tensor, group: Group | None) -> None:
        """`loss` sums to the total of the rows that `tallies` describes."""
        right, sizes = tallies.to(torch.float32 if tallies.is_mps else torch.float64).unbind(-1)
        bound = sizes.log().sum() - loss.sum()
        sums = total(torch.stack([right.sum(), bound, sizes.sum(), (sizes > 0).sum()]), group)
        self._sums = sums if self._sums is None else self._sums + sums

    def _mean(self, place: int) -> float:
        return math.nan if self._sums is None else (self._sums[place] / self._sums[-1]).item()
