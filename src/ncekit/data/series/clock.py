"""Finding a table's time column, and reading it as seconds."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from ncekit.data.recordings import Numbers
from ncekit.data.series.logs import usual_step
from ncekit.data.tables import Table, dates
from ncekit.data.tables.dates import DATE, DAY, TIME, Moments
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
SAMPLE = 10_000


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def candidates(table: Table, columns: Sequence[str]) -> list[list[str]]:
    """Each way to tell the time, the likeliest first: a column, or a date's and a clock's."""
    days = [x for x in columns if dates.holds(table, x, DATE)]
    clocks = [x for x in columns if dates.holds(table, x, TIME)]
    counts = [x for x in columns if x not in days + clocks and _counts_time(table, x)]
    # Saved as numbers, a spreadsheet's date is a count of days, and its time a fraction of one.
    dated = days + [x for x in columns if words(x) == ["date"] and _within(table, x, *SERIAL)]
    timed = clocks + [x for x in counts if words(x) == ["time"] and _within(table, x, 0, 1)]
    ways = [dated[:1] + timed[:1]] * bool(dated and timed) + [[x] for x in days + counts + clocks]

    def detail(way: list[str]) -> int:
        return len(table.columns[table.find(way[-1])][:10_000].unique())

    # A date that is the same in all rows tells no time.
    ways = [way for way in ways if len(table) == 1 or _varies(table, way[-1])]
    return sorted(ways, key=detail, reverse=True)


def read(
    table: Table, way: Sequence[str], unit: TimeUnit | None, order: DateOrder | None
) -> Moments:
    """Read the time from one of the `candidates`. `unit` and `order` may be the fit's."""
    key = (tuple(way), unit)
    if key not in table.parsed or order not in (None, table.parsed[key].order):
        table.parsed[key] = _read(table, way, unit, order)
    return cast(Moments, table.parsed[key])


def _read(
    table: Table, way: Sequence[str], unit: TimeUnit | None, order: DateOrder | None
) -> Moments:
    if len(way) == 2:
        day, clock = (read(table, [column], None, order) for column in way)
        # A sheet may keep the time of day as a fraction of a day.
        fraction = _within(table, way[1], 0, 1)
        seconds = (clock.seconds * DAY).round(3) if fraction else clock.seconds % DAY
        return day._replace(seconds=day.seconds // DAY * DAY + seconds)
    column = way[0]
    unit = unit or _named_unit(f"{column} {table.units.get(column, '')}")
    if is_numeric(table, column):
        return _counted(table, column, unit, order)
    minutes_first = unit == "s" or bool(re.search(r"(?<!h:)\b(mm|min):(ss|sec)", column.casefold()))
    moments = dates.read_moments(table, column, order, minutes_first)
    return moments if moments.dated else moments._replace(seconds=_unwrapped(moments))


def _counted(table: Table, column: str, unit: TimeUnit | None, order: DateOrder | None) -> Moments:
    """A time in numbers. Their usual size decides what they count, so that no odd one does."""
    numbers = table.numbers(column)
    known = numbers[:SAMPLE][~np.isnan(numbers[:SAMPLE])]
    usual = float(np.median(known)) if len(known) else float(np.fmin.reduce(numbers))
    dated = "date" in column.casefold() and unit is None
    if (dated and 1.8e7 < usual < 2.2e7) or 1.9e13 < usual < 2.2e13:  # As in 20240315143000.
        return dates.read_moments(table.as_text(column), column, order)
    for scale in (SECONDS[x] for x in ([unit] if unit else ("s", "ms", "us", "ns"))):
        if EPOCH[0] < usual * scale < EPOCH[1]:
            return Moments(numbers * scale, True)
    if unit not in (None, "d") or not SERIAL[0] < np.quantile([usual, *known], 0.1) < SERIAL[1]:
        return Moments(numbers * SECONDS[unit or "s"], False)

    # A spreadsheet counts days, in which a steady log has a whole number of rows an hour.
    hourly = 1 / (24 * usual_step(steps[steps > 0])) if (steps := abs(np.diff(known))).any() else 0
    if not (unit or dated or (hourly > 0.5 and abs(hourly / round(hourly) - 1) < 5e-4)):
        doubt = f"read {column} as seconds (if it holds a spreadsheet's dates, use --time-unit d)"
        return Moments(numbers, False, assumption=doubt)
    doubt = f"read {column} as a spreadsheet's serial dates (for seconds, use --time-unit s)"
    seconds = (numbers - SERIAL_AT_EPOCH) * DAY
    # It saves too few digits to hit a whole second.
    whole = hourly and abs((period := 3600 / hourly) / max(1, round(period)) - 1) < 0.01
    return Moments(
        seconds.round(0 if whole else 3), True, assumption="" if unit or dated else doubt
    )


def _unwrapped(moments: Moments) -> Numbers:
    """Count on where the clock starts again, as at midnight. One stray time isn't such a place."""
    seconds, rows = moments.seconds.copy(), np.flatnonzero(~np.isnan(moments.seconds))
    if len(rows) < 2:
        return seconds
    own, period = seconds[rows], moments.period
    smooth = np.concatenate([own[:1], np.median([own[:-2], own[1:-1], own[2:]], 0), own[-1:]])
    steps = np.diff(smooth, prepend=smooth[0])
    direction = -1 if (steps < 0).sum() > (steps > 0).sum() else 1
    level = smooth + direction * period * np.cumsum(direction * steps < -period / 2)
    seconds[rows] += period * np.round((level - own) / period)
    return seconds


def _within(table: Table, column: str, low: float, high: float) -> bool:
    """Whether the column holds numbers, and all lie in this range."""
    if not is_numeric(table, column):
        return False
    return not ((numbers := table.numbers(column)) < low).any() and not (numbers > high).any()


def _varies(table: Table, column: str) -> bool:
    values = table.columns[table.find(column)]
    return len(values[:10_000].unique()) > 1 or len(values.unique()) > 1


def _named_unit(column: str) -> TimeUnit | None:
    named = (unit for unit, names in UNIT_WORDS.items() if set(names.split()) & set(words(column)))
    return cast(TimeUnit | None, next(named, None))


def _counts_time(table: Table, column: str) -> bool:
    """By its name, or as a first column or an index that rises in even steps other than 1."""
    if pa.types.is_boolean(table.columns[table.find(column)].type) or len(table.header) == 1:
        return False
    parts, index = words(column), column in table.index
    named = bool(TIME_WORDS & set(parts)) or (len(parts) == 1 and _named_unit(column))
    if not (named or index or table.find(column) == 0) or not is_numeric(table, column):
        return False
    numbers = table.take(range(min(len(table), 1000))).numbers(column)
    steps = np.diff(numbers[~np.isnan(numbers)])
    # T may be a temperature, and response_time a measurement. A clock mostly moves one way.
    one_way = max((steps < 0).sum(), (steps > 0).sum()) >= 0.9 * np.count_nonzero(steps) > 0
    if named:
        rest = set(parts) - TIME_WORDS - {x for names in UNIT_WORDS.values() for x in names.split()}
        return bool(one_way or (len(column) > 2 and not rest and TIME_WORDS & set(parts)))
    if len(steps) <= 8 or not 0 < (step := np.median(steps)) != 1:
        return False
    even = np.abs(steps / step - 1) < 0.01
    return bool((~even).sum() <= max(2, len(steps) / 20) or (index and one_way and step % 1))
