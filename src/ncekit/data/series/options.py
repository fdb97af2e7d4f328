"""How a table is read as a series. Each setting overrides a guess."""

from dataclasses import dataclass
from typing import Any, Literal

from ncekit.data.options import DateOrder, TableSettings

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]


@dataclass(kw_only=True, eq=False, repr=False)
class SeriesSettings(TableSettings):
    columns: Any = None
    """A series' channels, as A,B. Default: all numbers that aren't times, IDs or labels."""
    ignore: Any = None
    """Columns to leave out, as C,D."""
    time: Any = None
    """The time column, or a date and a time as A,B, or none. Default: found."""
    time_unit: TimeUnit | None = None
    """The unit of a time column of numbers. Default: what its name or size shows, or else s."""
    date_order: DateOrder | None = None
    """How to read dates such as 03/04/24. Default: what the dates show."""
    recording: Any = None
    """The columns that name the trial or device, as A,B, or none. Default: found."""
