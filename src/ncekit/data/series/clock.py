"""Finding a table's time column, and reading it as seconds."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from ncekit.data.tables import Table, dates
from ncekit.data.tables.dates import CLOCK, DATE, DAY, Moments
from ncekit.data.tables.numeric import is_numeric
from ncekit.settings.series import TimeUnit
from ncekit.settings.tables import DateOrder

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY}
UNIT_WORDS = {
    "ns": "ns nanos nanoseconds",
    "us": "us µs μs usec micros microseconds",
    "ms": "ms msec millis milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minutes",
    "h": "h hr hrs hours",
    "d": "d days",
}
TIME_WORDS = {
    "t",
    "ts",
    "time",
    "timestamp",
    "datetime",
    "date",
    "epoch",
    "elapsed",
    "unix",
    "zeit",
}
# Seconds since 1970 from 1995 to 2065, and a spreadsheet's days since 1899 from 1954 to 2119.
EPOCH, SERIAL, SERIAL_AT_EPOCH = (8e8, 3e9), (20_000, 80_000), 25_569


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def candidates(table: Table, columns: Sequence[str]) -> list[list[str]]:
    """Each way to tell the time, the likeliest first: a column, or a date's and a clock's."""
    days = [x for x in columns if dates.holds(table, x, DATE)]
    clocks = [x for x in columns if dates.holds(table, x, CLOCK)]
    counts = [x for x in columns if x not in days + clocks and _counts_time(table, x)]
    ways = [days[:1] + clocks[:1]] * bool(days and clocks) + [[x] for x in days + counts + clocks]

    def detail(way: list[str]) -> int:
        return len(table.columns[table.find(way[-1])][:10_000].unique())

    # A date that is the same in all rows tells no time.
    ways = [way for way in ways if len(table) == 1 or _varies(table, way[-1])]
    return sorted(ways, key=detail, reverse=True)


def read(
    table: Table, way: Sequence[str], unit: TimeUnit | None, order: DateOrder | None
) -> Moments:
    if len(way) == 2:
        day, clock = (dates.read_moments(table, column, order) for column in way)
        return day._replace(seconds=day.seconds // DAY * DAY + clock.seconds % DAY)
    if not is_numeric(table, column := way[0]):
        moments = dates.read_moments(table, column, order)
        if moments.dated:
            return moments
        midnights = np.cumsum(np.diff(moments.seconds, prepend=np.nan) < -DAY / 2)
        return Moments(moments.seconds + DAY * midnights, False)
    numbers = table.numbers(column)
    least = float(np.fmin.reduce(numbers))
    unit = unit or _named_unit(column)
    dated = "date" in column.casefold() and unit is None
    if (dated and 1.8e7 < least < 2.2e7) or 1.9e13 < least < 2.2e13:  # As in 20240315143000.
        return dates.read_moments(table.as_text(column), column, order)
    if dated and SERIAL[0] < least < SERIAL[1]:
        return Moments(((numbers - SERIAL_AT_EPOCH) * DAY).round(3), True)
    for scale in (SECONDS[x] for x in ([unit] if unit else ("s", "ms", "us", "ns"))):
        if EPOCH[0] < least * scale < EPOCH[1]:
            return Moments(numbers * scale, True)
    return Moments(numbers * SECONDS[unit or "s"], False)


def _varies(table: Table, column: str) -> bool:
    values = table.columns[table.find(column)]
    return len(values[:10_000].unique()) > 1 or len(values.unique()) > 1


def _named_unit(column: str) -> TimeUnit | None:
    named = (unit for unit, names in UNIT_WORDS.items() if set(names.split()) & set(words(column)))
    return cast(TimeUnit | None, next(named, None))


def _counts_time(table: Table, column: str) -> bool:
    """By its name, or as a first column that rises in even steps other than 1."""
    if pa.types.is_boolean(table.columns[table.find(column)].type) or len(table.header) == 1:
        return False
    parts, first = words(column), table.find(column) == 0
    named = bool(TIME_WORDS & set(parts)) or (len(parts) == 1 and _named_unit(column))
    if not (named or first) or not is_numeric(table, column):
        return False
    steps = np.diff(table.take(range(min(len(table), 1000))).numbers(column))
    # T may be a temperature, and response_time a measurement. A clock mostly moves one way.
    one_way = max((steps < 0).sum(), (steps > 0).sum()) >= 0.9 * np.count_nonzero(steps) > 0
    if named:
        rest = set(parts) - TIME_WORDS - {x for names in UNIT_WORDS.values() for x in names.split()}
        return bool(one_way or (len(column) > 2 and not rest and TIME_WORDS & set(parts)))
    return len(steps) > 8 and 0 < steps.min() != 1 and steps.max() < 1.01 * steps.min()
