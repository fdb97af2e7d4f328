"""Columns as a statistician takes them: numbers, categories, or identifiers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ncekit.data.recordings import Numbers
from ncekit.data.spelling import unify_spellings
from ncekit.data.tables import cells, dates, numeric
from ncekit.data.tables.table import Table
from ncekit.errors import InputError, warn

FEW_LEVELS, MOSTLY_DISTINCT, MIN_IDENTIFIED = 16, 0.9, 20


@dataclass(frozen=True)
class Variable:
    name: str
    values: Numbers
    """NaN where missing. For a category, the number of each row's level."""
    levels: list[str] | None = None
    """A category's, in order."""

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        """Read a column. Dates are days since 1970, and 1, 2, "3 or more" are levels."""
        if dates.matches(table, name, cells.DATE) and not numeric.is_numeric(table, name):
            return cls(name, dates.read_timestamps(table, name, None).seconds / dates.DAY)
        if numeric.is_numeric(table, name):
            try:
                return cls(name, table.numbers(name))
            except InputError:
                if len(table.array(name).unique()) > FEW_LEVELS:
                    raise
                warn(f"{table.name}: {name} isn't all numbers, so its values count as categories.")
        texts = np.array(unify_spellings(table.text(name), f"{table.name}, column {name}"))
        levels, codes = np.unique(texts[is_known := texts != ""], return_inverse=True)
        values = np.full(len(texts), np.nan)
        values[is_known] = codes
        return cls(name, values, levels.tolist())

    @property
    def is_identifier(self) -> bool:
        """Whether nearly every row has a name of its own."""
        known = self.values[~np.isnan(self.values)]
        is_distinct = len(np.unique(known)) > MOSTLY_DISTINCT * len(known) >= MIN_IDENTIFIED
        return is_distinct and (self.levels is not None or self.is_code)

    @property
    def is_code(self) -> bool:
        """Whether it is whole numbers under a name such as `store_id`."""
        is_named = self.levels is None and bool(numeric.ID_NAME.fullmatch(self.name))
        return is_named and numeric.is_whole(self.values)

    def as_category(self) -> Self:
        levels = np.unique(self.values[~np.isnan(self.values)])
        codes: Numbers = np.where(np.isnan(self.values), np.nan, levels.searchsorted(self.values))
        return replace(self, values=codes, levels=[f"{x:.15g}" for x in levels])

    def take(self, rows: np.ndarray) -> Self:
        """Keep some complete rows, and only the levels that they have."""
        if self.levels is None:
            return replace(self, values=self.values[rows])
        kept, codes = np.unique(self.values[rows], return_inverse=True)
        return replace(self, values=codes.astype(float), levels=[self.levels[int(x)] for x in kept])

    def indicators(self) -> dict[str, Numbers]:
        """Give numbers as they are, and a category as 0 or 1 for each level but its first."""
        if self.levels is None:
            return {self.name: self.values}
        others = enumerate(self.levels[1:], 1)
        return {f"{self.name}={level}": 1.0 * (self.values == n) for n, level in others}


def complete(place: str, variables: list[Variable], least: int) -> list[Variable]:
    """Keep the rows that miss no value, and say how many were left out."""
    numbered = np.column_stack(
        [*(x.values for x in variables), np.arange(len(variables[0].values))]
    )
    rows = numeric.complete_rows(place, numbered, [x.name for x in variables], least)[:, -1]
    return [x.take(rows.astype(int)) for x in variables]
