"""Dates and times of day, in the usual spellings, as seconds since 1970."""

import calendar
import math
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from ncekit.data.recordings import Numbers
from ncekit.data.tables.table import Table
from ncekit.errors import InputError
from ncekit.settings.tables import DateOrder

DAY = 86_400
DATE = re.compile(
    r"\d{4}-\d\d\b|\d{8}[T ]\d|\d{4}[/.]\d\d?[/.]\d\d?|\d\d?([-/.])\d\d?\1\d\d"
    r"|(\w+,? )?(\d\d?(st|nd|rd|th)?[-/. ]+[A-Za-z]{3,9}[-/., ]+\d\d"
    r"|[A-Za-z]{3,9}\.? \d\d?\w*,? \d\d)"
)
CLOCK = re.compile(r"\d+:\d\d")
PARTS = (
    r"^\s*(?P<date>.*?)[ T,_]*(?:\b|T)(?:(?P<h>\d+):(?P<m>\d\d(?:[.,]\d+)?)"
    r"(?::(?P<s>\d\d(?:[.,:]\d+)?))? ?(?P<half>[AaPp]\.?[Mm]\.?)? ?(?:Z|UTC|GMT)?"
    r" ?(?:(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?\s*$"
)
EITHER = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d{2,4}")


class Moments(NamedTuple):
    seconds: Numbers
    """NaN where missing. Times with a zone are in UTC."""
    dated: bool
    """False for times of day alone."""
    order: DateOrder | None = None
    """Of day and month, where that mattered."""


def holds(table: Table, column: str, pattern: re.Pattern[str]) -> bool:
    """Whether most of its first cells are of `DATE`'s or of `CLOCK`'s kind."""
    values = table.columns[table.find(column)][:200].drop_null().to_pylist()
    return 2 * sum(bool(pattern.match(str(x).strip())) for x in values) > len(values)


def read_moments(table: Table, column: str, order: DateOrder | None) -> Moments:
    """`order` is used where the column's own dates don't settle it."""
    values, order = table.columns[table.find(column)], table.options.date_order or order
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if pa.types.is_integer(values.type):
            break
        try:
            return Moments(_floats(values.cast(kind, safe=False).cast(pa.int64())) / 1e6, True)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
    parts = pc.extract_regex(values.cast(pa.string()), PARTS)

    def text(name: str) -> Any:
        return pc.struct_field(parts, name)

    def number(name: str) -> Numbers:
        digits = pc.replace_substring_regex(text(name), "[,:]", ".")
        return _floats(pc.if_else(pc.equal(digits, ""), None, digits))

    hours, minutes, seconds = map(number, "hms")
    if (half := np.asarray(pc.not_equal(text("half"), "").fill_null(False))).any():
        later = np.asarray(pc.starts_with(text("half"), "p", ignore_case=True).fill_null(False))
        hours = np.where(half, hours % 12 + 12 * later, hours)
    clock = 3600 * hours + 60 * minutes + np.nan_to_num(seconds)
    if np.nansum(minutes % 1):  # A spreadsheet's 12:34.5 is minutes and seconds.
        clock /= 60
    zone = 3600 * np.nan_to_num(number("zh")) + 60 * np.nan_to_num(number("zm"))
    clock -= np.where(np.asarray(pc.equal(text("sign"), "-").fill_null(False)), -zone, zone)

    spellings = pc.unique(text("date").drop_null())
    if not any(texts := spellings.to_pylist()):
        return Moments(clock, False)
    which = np.asarray(pc.index_in(text("date"), spellings).fill_null(len(texts)))
    order = _order(table, column, texts, which, order)
    days = [_day(x, order) for x in texts]
    if None in days:
        row = int(np.argmax(which == days.index(None)))
        raise table.error(row, column, "isn't a date. Write it as in 2024-03-15 14:30:00.")
    return Moments(np.array([*days, math.nan])[which] + np.nan_to_num(clock), True, order)


def read_alike(table: Table, columns: list[str]) -> list[Numbers]:
    """Columns of dates, where any may settle the order of day and month for all."""
    order = None
    for column in columns:
        with suppress(InputError):
            order = order or read_moments(table, column, None).order
    return [read_moments(table, column, order).seconds for column in columns]


def _order(
    table: Table, column: str, texts: list[str], which: Any, given: DateOrder | None
) -> DateOrder | None:
    found = {n: parts for n, text in enumerate(texts) if (parts := EITHER.fullmatch(text))}
    days_first = [n for n, parts in found.items() if int(parts[1]) > 12]
    months_first = [n for n, parts in found.items() if int(parts[3]) > 12]
    unclear = [n for n, parts in found.items() if int(parts[1]) != int(parts[3])]
    if days_first and months_first:
        row = int(np.argmax(which == max(days_first[0], months_first[0])))
        raise table.error(row, column, "has day and month in another order than earlier rows.")
    if days_first or months_first:
        return "day-first" if days_first else "month-first"
    if given or not unclear:
        return given
    if all(parts[2] == "." for parts in found.values()):
        return "day-first"
    problem = "may have the day or the month first. Write it as in 2024-03-15, or fit with "
    problem += "--date-order day-first or month-first."
    raise table.error(int(np.argmax(which == unclear[0])), column, problem)


def _day(text: str, order: DateOrder | None) -> float | None:
    day_first = order == "day-first" and not text[:4].isdigit()
    try:
        moment = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first)
    except (ValueError, OverflowError):
        return None
    return calendar.timegm(moment.utctimetuple()) if moment.year > 1 else None


def _floats(values: Any) -> Numbers:
    return np.array(values.cast(pa.float64(), safe=False).fill_null(math.nan))
