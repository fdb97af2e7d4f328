"""How to use a pretrained source of features."""

from dataclasses import dataclass
from typing import Annotated

from ncekit.settings.rules import Between


@dataclass(frozen=True)
class SourceOptions:
    layer: Annotated[int | None, Between(0, 1000)] = None
    """The layer of an hf: source, where 0 is its input. Default: labels choose, or the last."""
    source_rate: Annotated[float | None, Between(1000, 768_000)] = None
    """The samples a second that an onnx: source of sound takes, if it doesn't say."""
    source_window: Annotated[float | None, Between(0.01, 600)] = None
    """The seconds of sound that an onnx: source takes at once, if it doesn't say."""


AS_IT_COMES = SourceOptions()
