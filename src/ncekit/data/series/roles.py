"""Which of a table's columns are the time, the recording's name, and channels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncekit.data.recordings import Ints
from ncekit.data.series import clock
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError
from ncekit.settings.series import SeriesSettings, TimeUnit
from ncekit.settings.tables import DateOrder, TableOptions

MAX_CHANNELS = 1024
OWNER = re.compile(
    r"(recording|trial|run|session|subject|subj|participant|patient|user|device|machine|unit|case"
    r"|experiment|exp|series|sequence|episode|engine|station|sensor|node|serial)"
    r"( (id|no|nr|num|number|name))?|(.* )?id"
)
LABEL = re.compile(
    r"(.* )?(label|labels|class|target|activity|category|anomaly|outlier|fault|failure|gesture)"
    r"( (id|code|type))?|split|year|month|day|weekday|hour|minute"
)
# Whole numbers are a code if they have this few values, and change in this few rows.
MAX_CODES, CODE_CHANGES = 64, 0.02


@dataclass(frozen=True)
class Roles:
    channels: list[str]
    unnamed: int = 0
    """If the columns had no names but 0, 1, 2, ..., how many there were."""
    time: tuple[str, ...] = ()
    recording: tuple[str, ...] = ()
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    encoding: str = "utf-8"
    header_row: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.unnamed and not all(x.isdecimal() and int(x) < self.unnamed for x in self.channels):
            raise InputError(f"The channels must be among columns 0 to {self.unnamed - 1}.")

    def filled(self, options: TableOptions) -> TableOptions:
        return replace(options, encoding=options.encoding or self.encoding)

    def describe(self) -> str:
        count = len(self.channels)
        names = (
            "" if self.unnamed else f" ({', '.join(self.channels[:12])}{', ...' * (count > 12)})"
        )
        time = f"time from {' and '.join(self.time)}" if self.time else "no time column"
        owners = f"; a recording for each {' and '.join(self.recording)}" * bool(self.recording)
        return f"{count} channel{'s' * (count > 1)}{names}; {time}{owners}"


def infer(table: Table, settings: SeriesSettings) -> Roles:
    """Says what it leaves out, and why."""
    wanted, ignored = (_found(table, x) for x in (settings.columns, settings.ignore))
    free = [x for x in table.header if x and x not in wanted + ignored]
    ways = clock.candidates(table, free)
    time = next(iter(ways), []) if settings.time is None else _found(table, settings.time)
    if len(time) > 2:
        raise InputError("--time takes one column, or a date's and a time's. Give fewer.")
    moments = clock.read(table, time, settings.time_unit, settings.date_order) if time else None
    free = [x for x in free if x not in time]
    if settings.recording is not None:
        owners = _found(table, settings.recording)
    else:
        owners = _owners(table, free, moments and moments.seconds) if table.named else []

    reasons = dict.fromkeys(wanted, "")
    if not wanted:
        clocks = {column for way in ways for column in way}
        rest = [x for x in free if x not in owners]
        reasons = {x: "a time" if x in clocks else _objection(table, x) for x in rest}
        numeric.announce(table, reasons)
    channels = [name for name, why in reasons.items() if not why]
    check_width(table.name, len(channels), len(table))
    order = moments and moments.order
    rest_of = (settings.time_unit, order or settings.date_order, settings.encoding)
    rest_of += (settings.header_row, settings.sheet)  # type: ignore[assignment]
    return Roles(
        channels, 0 if table.named else len(table.header), tuple(time), tuple(owners), *rest_of
    )


def check_width(name: str, channels: int, rows: int) -> None:
    if channels > MAX_CHANNELS or channels > max(32, 4 * rows):
        raise InputError(
            f"{name}: has {channels:,} channels and {rows:,} rows. Time must run down the rows, "
            f"with up to {MAX_CHANNELS:,} channels. Give many cases as (cases, time, channels)."
        )


def groups(table: Table, columns: Sequence[str]) -> Ints:
    """A number for each row's values in these columns, in order of first appearance."""
    codes = np.zeros(len(table), np.int64)
    for column in columns:
        values = table.columns[table.find(column)]
        own = np.asarray(pc.index_in(values, distinct := pc.unique(values)), np.int64)
        joint = pa.array(codes * len(distinct) + own)
        codes = np.asarray(pc.index_in(joint, pc.unique(joint)), np.int64)
    return codes


def _found(table: Table, given: str | Sequence[str | int] | None) -> list[str]:
    names = numeric.names(given)
    if [x.casefold() for x in names] == ["none"] and not table.has("none"):
        return []
    return [table.header[table.find(name)] for name in names]


def _owners(table: Table, columns: list[str], times: np.ndarray | None) -> list[str]:
    """Columns named like an owner, and then any that tells apart the rows of one moment."""

    def is_coarse(names: list[str]) -> bool:
        return bool(groups(table, names).max() < len(table) / 8)

    def clashes(names: list[str]) -> float:
        assert times is not None
        return 1 - len(np.unique(times + 1j * groups(table, names))) / len(table)

    owners: list[str] = []
    for column in columns:
        name = " ".join(clock.words(column))
        numbered = any(map(str.isdigit, column))
        if OWNER.fullmatch(name) and not (LABEL.fullmatch(name) or numbered):
            whole = not numeric.is_numeric(table, column) or not np.nansum(
                table.numbers(column) % 1
            )
            owners += [column] * (whole and is_coarse([*owners, column]))
    if times is None or (np.diff(times) > 0).all() or clashes(owners) < 0.2:
        return owners
    others = (x for x in columns if x not in owners and is_coarse([*owners, x]))
    return owners + [x for x in others if clashes([*owners, x]) < 0.02][:1]


def _objection(table: Table, column: str) -> str:
    why = numeric.objection(table, column)
    if why or not table.named:
        return why
    numbers = table.numbers(column)
    numbers = numbers[~np.isnan(numbers)]
    if (numbers[:1000] % 1).any() or (numbers % 1).any():
        return ""
    changes = np.count_nonzero(np.diff(numbers))
    if LABEL.fullmatch(" ".join(clock.words(column))):
        return "a label, by its name"
    if changes <= CODE_CHANGES * len(numbers) and len(np.unique(numbers)) <= MAX_CODES:
        return "a label or setting, since it seldom changes" if changes else "constant"
    return ""
