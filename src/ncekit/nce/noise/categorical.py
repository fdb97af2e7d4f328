"""Noise for discrete columns, alone or beside continuous ones."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.nce.noise.base import Noise

MAX_LEVELS = 1000
# Seen this often each, the values are taken to be all that there are.
COMMON = 5


def is_discrete(column: Tensor) -> bool:
    """Tell whether a column is discrete: a few recurring values, or a small range of integers.

    The range must be one that the data could fill.
    """
    values, counts = column.unique(return_counts=True)
    if len(values) <= 16 and counts.min() >= COMMON:
        return True
    whole = not (values % 1).any() and len(values) <= len(column) / 2
    return whole and len(levels(column)) <= MAX_LEVELS


def levels(column: Tensor) -> Tensor:
    """Return the values that occur and, where some are rare as in counts, the integers between."""
    values, counts = column.unique(return_counts=True)
    if counts.min() >= COMMON or (values % 1).any() or len(values) == 1:
        return values  # type: ignore[no-any-return]
    step = int(np.gcd.reduce(values.diff().long().numpy()))
    count = min(int(values[-1] - values[0]) // step, 100 * MAX_LEVELS) + 1
    return torch.cat([values, values[0] + step * torch.arange(count)]).unique()  # type: ignore[no-any-return]


class Categorical(Noise):
    """Independent columns, each with the frequencies of its levels in the rows `among`.

    Of more than two levels, those beyond the range of these rows are left out.
    """

    def __init__(self, rows: Tensor, among: Tensor | slice) -> None:
        super().__init__()
        self.levels, self.logits = list[Tensor](), nn.ParameterList()
        for column in rows.T:
            values, seen = levels(column), column[among]
            if len(values) > 2:
                values = values[(values >= seen.min()) & (values <= seen.max())]
            counts = torch.bincount(_index(values, seen), minlength=len(values))
            self.levels.append(values)
            self.logits.append((counts.double() + 0.5).log())

    def forward(self, rows: Tensor) -> Tensor:
        total = rows.new_zeros(len(rows), dtype=torch.float64)
        for values, logits, column in zip(self.levels, self.logits, rows.T, strict=True):
            index = _index(values, column)
            total = total + logits.log_softmax(0)[index].where(values[index] == column, -math.inf)
        return total

    def draw(self, count: int) -> Tensor:
        picks = (logits.softmax(0).multinomial(count, True) for logits in self.logits)
        return torch.stack([x[pick] for x, pick in zip(self.levels, picks, strict=True)], 1)

    def describe(self) -> str:
        return "categorical"


class Independent(Noise):
    """The product of two distributions: `chosen` on the columns of `mask`, `rest` on the others."""

    def __init__(self, mask: Tensor, chosen: Noise, rest: Noise) -> None:
        super().__init__()
        self.mask, self.chosen, self.rest = mask, chosen, rest

    def forward(self, rows: Tensor) -> Tensor:
        return self.chosen.log_prob(rows[:, self.mask]) + self.rest.log_prob(rows[:, ~self.mask])

    def draw(self, count: int) -> Tensor:
        rows = torch.empty(count, len(self.mask), dtype=torch.float64)
        rows[:, self.mask], rows[:, ~self.mask] = self.chosen.draw(count), self.rest.draw(count)
        return rows

    def describe(self) -> str:
        return f"{self.rest.describe()}, and {self.chosen.describe()} for discrete columns"


def _index(values: Tensor, column: Tensor) -> Tensor:
    return torch.searchsorted(values, column.to(values).contiguous()).clamp(max=len(values) - 1)
