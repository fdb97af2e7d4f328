"""The settings of sources of features that need no training."""

from dataclasses import dataclass
from typing import Annotated, Any

from ncekit.catalogue import CLASSIC
from ncekit.data.options import MAX_RATE, MIN_RATE, ModelRate, ReadOptions, Side
from ncekit.settings import Between

Layer = Annotated[int | None, Between(0, 1000)]
Rate = Annotated[float | None, Between(MIN_RATE, MAX_RATE)]
Window = Annotated[float | None, Between(0.01, 600)]


@dataclass(frozen=True)
class SourceOptions:
    layer: Layer = None
    """The layer of a pretrained source, from 0. Default: chosen by labels, or else the last."""
    source_rate: Rate = None
    """The samples a second that an onnx: source of sound takes, if it doesn't say."""
    source_window: Window = None
    """The seconds of sound that an onnx: source takes at once, if it doesn't say."""


NO_OPTIONS = SourceOptions()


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
