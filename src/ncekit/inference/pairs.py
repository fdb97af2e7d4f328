"""Paired samples for mutual information, checked and made standard normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.data.recordings import Numbers
from ncekit.data.repeats import shuffled_positions
from ncekit.data.tables import Table, numeric, read_table
from ncekit.errors import InputError, warn

MIN_PAIRS, MAX_PAIRS, MAX_COLUMNS = 50, 200_000, 1024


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


def make_pairs(x: Numbers, y: Numbers, names: list[str], rng: np.random.Generator) -> Pairs:
    """Check and shuffle the rows of x and y, and make each column standard normal."""
    if len(x) != len(y):
        raise InputError(f"x has {len(x):,} rows and y has {len(y):,}. They must be pairs.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"x and y have {len(names):,} columns, and the most is {MAX_COLUMNS:,}.")
    rows = numeric.complete_rows("x and y", np.hstack([x, y]), names, MIN_PAIRS)
    if len(rows) > MAX_PAIRS:
        warn(f"Using {MAX_PAIRS:,} of the {len(rows):,} pairs, drawn at random.")
        rows = rows[rng.permutation(len(rows))[:MAX_PAIRS]]
    if constant := [names[number] for number in np.flatnonzero(np.ptp(rows, 0) == 0)]:
        warn(f"Constant, and so without information: {', '.join(constant)}.")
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


def read_side(name: str, data: Any) -> tuple[Numbers, list[str]]:
    """Read an array, a data frame or a table's path, as numbers and their columns' names."""
    table = read_table(data)
    columns = [column for column, why in numeric.choose_columns(table, [], []).items() if not why]
    if len(table.header) == 1 or not table.named:
        columns = table.header
    return numeric.matrix(table, columns), [f"{column} of {name}" for column in columns]


def sides_of(table: Table, x: str, y: str) -> tuple[Numbers, Numbers, list[str]]:
    """Take x, y and their columns' names from a table. Each list is written as "a,b"."""
    left, right = (
        [table.header[table.find(n)] for n in numeric.split_names(given)] for given in (x, y)
    )
    if not left or not right:
        raise InputError("Name at least one column for each of --x and --y.")
    if both := [name for name in left if name in right]:
        raise InputError(f"{table.name}: column {both[0]} is on both sides. Put it on one.")
    return numeric.matrix(table, left), numeric.matrix(table, right), left + right
