"""What the order of a table's rows means: they follow a clock, or were sorted by some columns."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from ncekit.data.recordings import Ints, Numbers
from ncekit.data.series import clock
from ncekit.data.tables import Table
from ncekit.data.tables.variables import Variable
from ncekit.errors import InputError
from ncekit.nce.information.sides import RARE, Side, codes_of, is_discrete, renumbered, why_not


@dataclass(frozen=True)
class RowOrder:
    """The order of a table's rows. The default is for arrays, of which nothing more is known."""

    clock: tuple[str, ...] = ()
    """The columns of time, if the rows are in their order."""
    keys: Side = field(default_factory=list)
    """Otherwise, the columns that the rows were sorted by."""
    times: Numbers | None = None
    """The rows' times, if they aren't in that order."""

    @classmethod
    def of(cls, table: Table) -> "RowOrder":
        names, times = [x for x in table.header if x], None
        with suppress(InputError):
            for way in clock.candidates(table, names)[:1]:
                times = np.nan_to_num(clock.read(table, way, None, None).seconds)
                # A clock may run backwards, or start again for each device.
                if min(np.mean(np.diff(times) < 0), np.mean(np.diff(times) > 0)) < 0.05:
                    return cls(clock=tuple(way))
        columns = []
        for name in names:
            with suppress(InputError):
                columns += [] if why_not(table, name) else [Variable.of(table, name)]
        filled = [replace(x, values=_filled(x.values)) for x in columns]
        keys = sort_keys([x for x in filled if is_discrete(x) or not is_regular(x.values)])
        return cls(keys=keys, times=times)

    def take(self, rows: Ints) -> "RowOrder":
        times = None if self.times is None else self.times[rows]
        return RowOrder(self.clock, [x.take(rows) for x in self.keys], times)


def sort_keys(columns: Side) -> Side:
    """Find the column that the rows are sorted by, then the one that breaks its ties, and so on."""
    keys: Side = []
    groups = np.zeros(len(columns[0].values) if columns else 0, np.int64)
    while columns and groups.max() < len(groups) / RARE:
        found = [(_runs(x, groups), x) for x in columns if is_sorted(x, groups)]
        if not (found := [(runs, x) for runs, x in found if runs.max() > groups.max()]):
            break
        groups, key = max(found, key=lambda pair: pair[0].max())
        keys.append(key)
    return keys


def is_sorted(column: Variable, groups: Ints) -> bool:
    """Whether within each group the numbers run one way, or each category's rows are together."""
    if is_discrete(column):
        pairs = renumbered(groups * len(groups) + codes_of(column, least=1))
        return bool(_runs(column, groups).max() == pairs.max() < len(groups) / RARE)
    steps = np.diff(column.values)[np.diff(groups) == 0]
    return bool((steps >= 0).all() or (steps <= 0).all())


def is_regular(values: Numbers) -> bool:
    """Whether the values are mostly distinct and evenly spaced, like a clock's."""
    gaps = np.diff(np.sort(values))
    return bool(np.median(gaps) > 0 and np.isclose(gaps, np.median(gaps), 0.05, 0).mean() > 0.5)


def _runs(column: Variable, groups: Ints) -> Ints:
    """Number the runs of rows that have one value and one group."""
    return np.append(0, ((np.diff(column.values) != 0) | (np.diff(groups) != 0)).cumsum())


def _filled(values: Numbers) -> Numbers:
    """Give a missing value that of the row before, or at the start that of the first known row."""
    is_known = ~np.isnan(values)
    rows = np.maximum.accumulate(np.where(is_known, np.arange(len(values)), is_known.argmax()))
    return np.nan_to_num(values[rows])
