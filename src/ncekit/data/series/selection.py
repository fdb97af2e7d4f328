"""The part of a log that is to be learned from, by its rows or by its times."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ncekit.data.options import DateOrder, TableOptions
from ncekit.data.recordings import Ints, Mask, Numbers
from ncekit.data.tables import Table, cells, dates
from ncekit.errors import InputError

ROWS = re.compile(r"\s*(\d*)\s*:\s*(\d*)\s*")


@dataclass(frozen=True)
class Selection:
    rows: tuple[int, float] = (0, np.inf)
    """The first, and the one after the last."""
    times: tuple[float, float] = (-np.inf, np.inf)
    """The first and the last."""
    dated: bool = False
    """Whether the times count from 1970, and not from a recording's first row."""

    @classmethod
    def parse(cls, rows: str | None, between: Any, order: DateOrder | None) -> "Selection":
        """Read `rows` as A:B, and `between` as two dates or two numbers of seconds."""
        found = ROWS.fullmatch(":" if rows is None else str(rows))
        ends = (int(found[1] or 0), float(found[2] or "inf")) if found else (0, 0)
        if ends[0] >= ends[1]:
            raise InputError(
                f"rows must be FIRST:STOP, from 0 and rising, as in 0:400, not {rows!r}."
            )
        return cls(ends) if between is None else cls(ends, *_read_times(between, order))

    def of(self, name: str, rows: Ints, times: Numbers, dated: bool) -> Mask:
        """Tell which of a recording's rows are chosen."""
        taken = (rows >= self.rows[0]) & (rows < self.rows[1])
        if self.dated and not dated:
            raise InputError(f"{name}: has no dates. Give --between as seconds from its start.")
        if self.times == WHOLE.times:
            return np.asarray(taken)
        times = times if self.dated else times - np.fmin.reduce(times)
        return np.asarray(taken & (times >= self.times[0] - 1e-6) & (times <= self.times[1] + 1e-6))


WHOLE = Selection()


def _read_times(between: Any, order: DateOrder | None) -> tuple[tuple[float, float], bool]:
    given = between.split(",") if isinstance(between, str) else list(np.atleast_1d(between))
    texts = ["" if x is None else str(x).strip() for x in given]
    remedy = "as in 2024-05-01,2024-05-07 12:00, or 0,600 for seconds from the start"
    if len(texts) != 2 or not any(texts):
        raise InputError(f"between must be two times, {remedy}, not {between!r}.")
    table = Table.from_columns("--between", {"time": texts}, options=TableOptions(date_order=order))
    if dated := dates.matches(table, "time", cells.DATE):
        start, end = dates.read_timestamps(table, "time", order).seconds
        end += (dates.DAY - 1e-3) * (":" not in texts[1])  # A date alone stands for all of its day.
    elif ":" in "".join(texts):
        raise InputError(f"between takes dates or seconds, {remedy}. Add the date.")
    else:
        start, end = table.numbers("time")
    if start > end:
        raise InputError(f"between must end after it starts, {remedy}.")
    return (float(np.nan_to_num(start, nan=-np.inf)), float(np.nan_to_num(end, nan=np.inf))), dated
