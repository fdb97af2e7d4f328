"""Settings of features that need no training."""

from dataclasses import dataclass
from typing import Any

from ncekit.catalogue import CLASSIC
from ncekit.cpc.settings import Kind, ModelRate
from ncekit.data.images.settings import Side
from ncekit.data.options import TableOptions
from ncekit.data.series.options import SeriesSettings, TimeUnit
from ncekit.encoders.settings import Layer, Rate, Window


@dataclass(kw_only=True, eq=False)
class ClassicSettings(SeriesSettings):
    """`name` is a SOURCE. The last three are its `SourceOptions`, and the rest are as for CPC."""

    name: str = CLASSIC
    kind: Kind | None = None
    rate: ModelRate = None
    band: Any = None
    size: Side = None
    strict: bool = False
    layer: Layer = None
    source_rate: Rate = None
    source_window: Window = None


@dataclass(frozen=True)
class DataOptions(TableOptions):
    """With the options that apply only where no fitted model says how to read the data."""

    kind: Kind | None = None
    """The kind of data, for classic features. Default: inferred from the files."""
    columns: Any = None
    """A series' channels, for classic features, as A,B. Default: found."""
    ignore: Any = None
    """Columns to leave out, for classic features, as C,D."""
    time: Any = None
    """The time column, for classic features, or a date and a time as A,B, or none."""
    time_unit: TimeUnit | None = None
    """Of a time column of numbers, for classic features."""
    recording: Any = None
    """The columns that name the trial or device, for classic features, as A,B, or none."""
