"""How to read data, where its content doesn't show it. Each option overrides a guess.

Each class adds to its base, since a command or a model offers only what it can use. The
models inherit them as settings, so they only store, and are checked where they are given.
"""

import re
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from ncekit.catalogue import MODALITIES
from ncekit.errors import InputError
from ncekit.settings import Between, check_fields

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[(*MODALITIES,)]
MIN_RATE, MAX_AUDIBLE_RATE, MAX_RATE = 1000, 48_000, 768_000
"""Of sound, in Hz."""
HIGHEST = 0.46
"""The share of the rate up to which sound is heard. Above it, resamplers and codecs differ."""
MIN_SIZE, MAX_SIZE = 16, 512
"""Of an image's side, in pixels."""
DateOrder = Literal["day-first", "month-first", "year-first"]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
Layout = Literal["auto", "wrapped", "lines"]
ModelRate = Annotated[float | None, Between(1e-12, 1e12)]
Side = Annotated[int | None, Between(MIN_SIZE, MAX_SIZE)]


@dataclass(kw_only=True, eq=False, repr=False)
class FileOptions:
    """How to parse a table or a text file."""

    encoding: str | None = None
    """The input's text encoding. Default: utf-8, or the fit's for series and densities."""
    header_row: Annotated[int | None, Between(0)] = None
    """The row that names a table's columns, from 1, or 0 for none. Default: found."""
    sheet: str | None = None
    """The sheet of a workbook, by name. Default: the first that holds a table."""


@dataclass(kw_only=True, eq=False, repr=False)
class TableOptions(FileOptions):
    """With the order of dates: all that still applies once a model is fitted."""

    date_order: DateOrder | None = None
    """How to read dates such as 03/04/24. Default: what the dates show."""


@dataclass(kw_only=True, eq=False, repr=False)
class ReadOptions(TableOptions):
    """With the data's kind and its columns' roles, which a fitted model has already settled."""

    kind: Kind | None = None
    """The kind of data. Default: inferred from the files."""
    columns: Any = None
    """A series' channels, as A,B. Default: all numbers that aren't times, IDs or labels."""
    ignore: Any = None
    """Columns to leave out, as C,D."""
    time: Any = None
    """The time column, or a date and a time as A,B, or none. Default: found."""
    time_unit: TimeUnit | None = None
    """The unit of a time column of numbers. Default: what its name or size shows, or else s."""
    recording: Any = None
    """The columns that name the trial or device, as A,B, or none. Default: found."""


@dataclass(kw_only=True, eq=False, repr=False)
class ModalitySettings(ReadOptions):
    """With what a new model's input is made into: all that `Modality.from_data` takes."""

    preset: Literal["fast", "paper"] = "fast"
    """fast learns the most in a minute. paper is the 2018 waveform model."""
    rate: ModelRate = None
    """The model's sample rate in Hz. Default: the rate that most of the data has."""
    band: Any = None
    """The frequencies of sound to use, as LOW,HIGH in Hz. Default: nearly all."""
    size: Side = None
    """The side that images are resized to, a multiple of 8. Default: 64, or 32 if small."""
    frame: Annotated[float | None, Between(1e-12)] = None
    """Seconds from one frame of a series to the next. Default: follows the data."""
    rows: str | None = None
    """The data rows of each log to learn from, as 0:400. They count from 0, and 400 is left out."""
    between: Any = None
    """The times of each log to learn from, as two dates or seconds: 2024-05-01,2024-05-07."""


@dataclass(kw_only=True, eq=False, repr=False)
class TextSettings(FileOptions):
    """With how a new model splits text into lines and words."""

    tokens: Literal["auto", "words", "spaces"] = "auto"
    """words follows Unicode's rules, and spaces is for text that is already tokenised."""
    keep_case: bool = False
    """Don't turn words to lower case. Tokenised text always keeps its case."""
    layout: Layout = "auto"
    """wrapped joins the lines of each paragraph, and lines keeps them. auto looks at each file."""


DEFAULT_OPTIONS = TableOptions()
Options = TypeVar("Options", bound=FileOptions)


def checked_options(kind: type[Options], /, **values: Any) -> Options:
    """Make options from a user's values, and refuse any that isn't allowed."""
    check_fields(options := kind(**values), kind)
    return options


def options_of(settings: object, kind: type[Options]) -> Options:
    """Collect and check the options in other settings, which may have only some of them."""
    values = {x.name: getattr(settings, x.name, x.default) for x in fields(kind)}
    return checked_options(kind, **values)


def given_options(options: FileOptions) -> dict[str, Any]:
    """Return the options that are set, by name."""
    return {name: x for name, x in vars(options).items() if x is not None}


def for_listed(options: Options) -> Options:
    """Return the options for the files that a labels table lists: all but its row and sheet."""
    return replace(options, header_row=None, sheet=None)


def parse_band(band: Any) -> tuple[float, float] | None:
    """Read a band as (low, high) in Hz, from two numbers or from text that holds them."""
    if band is None:
        return None
    try:
        low, high = map(float, re.split(r"\s*[-,:\s]\s*", band) if isinstance(band, str) else band)
    except (TypeError, ValueError):
        raise InputError(f"band must be LOW,HIGH in Hz, as in 500,4000, not {band!r}.") from None
    return low, high
