"""Dates in plain numbers: a column for each of year, month and day, or digits as in 20240315."""

import re
from collections.abc import Sequence

import numpy as np

from ncekit.data.recordings import Numbers
from ncekit.data.tables import Table, cells
from ncekit.data.tables.dates import DAY, NO_DATE
from ncekit.data.tables.numeric import is_numeric

# The names of each field's column, and its lowest and highest values.
FIELDS = {
    "year": ("year|yr|yy|yyyy", 1000, 2200),
    "month": ("month|mon?|mm", 1, 12),
    "day": ("day|dy|dd|doy", 1, 366),
    "hour": ("hour|hr|hh", 0, 24),
    "minute": ("minute|min|mn|mi|mm", 0, 59),
    "second": ("second|sec|ss", 0, 60),
}
SECONDS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}


def find_fields(table: Table, columns: Sequence[str], first: str = "year") -> dict[str, str]:
    """Find the column of each field from `first` on, until one has none. A day needs no month."""
    found: dict[str, str] = {}
    for field in list(FIELDS)[list(FIELDS).index(first) :]:
        fitting = (x for x in columns if x not in found.values() and _holds_field(table, x, field))
        if column := next(fitting, None):
            found[field] = column
        elif field != "month":
            break
    return found


def read_fields(table: Table, columns: dict[str, str]) -> Numbers:
    """Read the fields' columns as seconds since 1970 or, with no year, since midnight."""
    fields = {field: table.numbers(column) for field, column in columns.items()}
    for field, values in fields.items():
        for row in np.flatnonzero(_out_of_range(field, values))[:1]:
            raise table.error(row, columns[field], f"is no {field}. Correct it.")
    return _to_seconds(fields)


def read_packed_dates(table: Table, column: str, usual: float) -> Numbers | None:
    """Read numbers like 20240315 or 202403151430 as seconds since 1970, or return None.

    A column that is named as a date may also hold months, like 202403. `usual` is its median.
    """
    length, least = len(f"{usual:.0f}"), 6 if "date" in column.casefold() else 8
    if length not in range(least, 15, 2) or not 1800 <= usual / 10 ** (length - 4) < 2200:
        return None
    numbers = table.numbers(column)
    places = zip(FIELDS, range(length - 4, -1, -2), strict=False)
    fields = {x: numbers // 10**place % (np.inf if x == "year" else 100) for x, place in places}
    wrong = np.any([_out_of_range(*x) for x in fields.items()], 0)
    wrong |= (fields.get("day", 1) > 31) | (numbers % 1 > 0)
    if wrong.mean() > 0.05:
        return None
    for row in np.flatnonzero(wrong)[:1]:
        raise table.error(row, column, NO_DATE)
    return _to_seconds(fields)


def read_packed_times(numbers: Numbers) -> Numbers | None:
    """Read numbers like 1430 or 143000, which leap at 59, as seconds since midnight, or None."""
    digits = numbers if (numbers > 2400).any() else 100 * numbers
    fields = {"hour": digits // 10_000, "minute": digits // 100 % 100, "second": digits % 100}
    wrong = (numbers % 1 > 0).any() or any(_out_of_range(*x).any() for x in fields.items())
    return None if wrong or not (np.diff(numbers) > 40).any() else _to_seconds(fields)


def _holds_field(table: Table, column: str, field: str) -> bool:
    if not (re.fullmatch(FIELDS[field][0], cells.key(column)) and is_numeric(table, column)):
        return False
    return bool(_out_of_range(field, table.numbers(column)).mean() <= 0.05)


def _out_of_range(field: str, values: Numbers) -> Numbers:
    _, low, high = FIELDS[field]
    return np.asarray((values < low) | (values > high) | ((values % 1 > 0) & (field != "second")))


def _to_seconds(fields: dict[str, Numbers]) -> Numbers:
    months = 12 * (fields.get("year", 1970) - 1970) + fields.get("month", 1) - 1
    starts = np.asarray(np.nan_to_num(months), np.int64).astype("M8[M]").astype("M8[s]")
    within = sum(SECONDS[x] * (fields[x] - (x == "day")) for x in fields if x in SECONDS)
    return np.asarray(np.where(np.isnan(months), np.nan, starts.astype(np.int64)) + within)
