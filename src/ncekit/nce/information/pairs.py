"""Paired samples for mutual information, made standard normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.data.recordings import Numbers
from ncekit.nce.density.repeats import shuffled_positions
from ncekit.nce.information.sides import Side, codes_of

MAX_LEVELS = 32


@dataclass(frozen=True)
class Pairs:
    """Rows of x and y side by side, in random order but with copies of a pair kept together."""

    rows: Tensor
    """Each column as the normal quantile of its rank, which leaves the information unchanged."""
    untied: Tensor
    """The same with ties broken at random, so that there is a density to fit."""
    split: int
    """The number of columns that are x's."""
    places: Numbers
    """Where each row falls from 0 to 1, which decides its fold. Copies share a place."""
    tied: int
    """How many columns are discrete or rounded."""

    def sides(self, mask: Any, untied: bool = False) -> tuple[Tensor, Tensor]:
        """Return x and y for the rows of `mask`."""
        rows = (self.untied if untied else self.rows)[mask]
        return rows[:, : self.split], rows[:, self.split :]

    def without_first(self, count: int) -> "Pairs":
        rest = self.rows[:, count:], self.untied[:, count:]
        return Pairs(*rest, self.split - count, self.places, self.tied)


def as_numbers(side: Side) -> Numbers:
    """Give a category a column of 0 or 1 for each of its commonest levels but one."""
    columns = []
    for column in side:
        codes = None if column.levels is None else codes_of(column, MAX_LEVELS)
        levels = [] if codes is None else [codes == n for n in range(1, max(2, codes.max() + 1))]
        columns += levels or [column.values]
    return np.column_stack(columns).astype(float)


def make_pairs(x: Numbers, y: Numbers, rng: np.random.Generator) -> Pairs:
    """Shuffle the rows of x and y, and make each column standard normal."""
    rows = np.hstack([x, y])
    where = shuffled_positions(rows, rng)
    order = where.argsort(kind="stable")
    middle, untied, tied = np.empty_like(rows), np.empty_like(rows), 0
    for number, column in enumerate(rows[order].T):
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        middle[:, number] = (counts.cumsum() - counts / 2)[which]
        untied[np.lexsort([rng.random(len(rows)), which]), number] = np.arange(len(rows)) + 0.5
        tied += len(counts) < len(rows) / 2
    a, b = (torch.special.ndtri(torch.tensor(r / len(rows))).float() for r in (middle, untied))
    return Pairs(a - a.mean(0), b, x.shape[1], where[order], tied)
