"""Settings of features that need no training."""

from dataclasses import dataclass
from typing import Any

from ncekit.catalogue import CLASSIC
from ncekit.data.options import ModelRate, ReadOptions, Side
from ncekit.encoders.settings import Layer, Rate, Window


@dataclass(kw_only=True, eq=False)
class ClassicSettings(ReadOptions):
    """`name` is a SOURCE. The last three are its `SourceOptions`, and the rest are as for CPC."""

    name: str = CLASSIC
    rate: ModelRate = None
    band: Any = None
    size: Side = None
    strict: bool = False
    layer: Layer = None
    source_rate: Rate = None
    source_window: Window = None
