"""The settings of sources of features that need no training."""

import os
import re
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Annotated, Any

from ncekit.catalogue import CLASSIC, PRETRAINED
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


def short_name(name: str) -> str:
    """Return a SOURCE without the folders of the user's machine, as a model may hold it."""
    if re.fullmatch(r"hf:\w[\w.-]*/[\w.-]+(@.*)?", name):
        return name
    prefix = next((x for x in PRETRAINED if name.startswith(x)), "")
    return prefix + (PureWindowsPath(name.removeprefix(prefix)).name or "model")


def source_name(source: object) -> str:
    """Return a path or a name as it is. A model in memory goes by its `name`, or else its class."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    return str(getattr(source, "name", type(source).__name__))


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
