"""Settings of contrastive predictive coding."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from ncekit.catalogue import MODALITIES
from ncekit.data.series.options import SeriesSettings
from ncekit.data.text.settings import TextSettings
from ncekit.encoders.settings import Layer, Rate, Window
from ncekit.errors import InputError
from ncekit.settings import Between, NegativesFrom
from ncekit.training.settings import ImageSettings, TrainingSettings

if TYPE_CHECKING:
    Kind = str
    SourceName = Any  # In Python, a teacher may also be a path or a model.
else:
    Kind = Literal[(*MODALITIES,)]
    SourceName = str
Features = Literal["c", "z"]
ModelRate = Annotated[float | None, Between(1e-12, 1e12)]


@dataclass(kw_only=True, eq=False, repr=False)
class TeacherSettings:
    teacher: SourceName | None = None
    """A SOURCE whose features to learn, such as hf:openai/whisper-tiny. For sound and images."""
    layer: Layer = None
    """The layer of an hf: teacher, where 0 is its input. Default: the last."""
    source_rate: Rate = None
    """The samples a second that an onnx: teacher of sound takes, if it doesn't say."""
    source_window: Window = None
    """The seconds of sound that an onnx: teacher takes at once, if it doesn't say."""


@dataclass(kw_only=True, eq=False, repr=False)
class CPCSettings(TeacherSettings, ImageSettings, TextSettings, SeriesSettings, TrainingSettings):
    kind: Kind | None = None
    """The kind of data. Default: inferred from the files."""
    preset: Literal["fast", "paper"] = "fast"
    """fast learns the most in a minute. paper is the 2018 waveform model."""
    width: Annotated[int | None, Between(8, 2048)] = None
    """Features in a frame's context. The encoder scales with it. Default: the preset's."""
    rate: ModelRate = None
    """The model's sample rate in Hz. Default: the rate that most of the data has."""
    band: Any = None
    """The frequencies of sound to use, as LOW,HIGH in Hz. Default: nearly all."""
    frame: Annotated[float | None, Between(1e-12)] = None
    """Seconds from one frame of a series to the next. Default: follows the data."""
    rows: str | None = None
    """The data rows of each log to learn from, as 0:400. They count from 0, and 400 is left out."""
    between: Any = None
    """The times of each log to learn from, as two dates or seconds: 2024-05-01,2024-05-07."""
    window: Annotated[float | None, Between(1e-12)] = None
    """Seconds, or sentences, in a training example. Default: the preset's, or less if short."""
    horizon: Annotated[float | None, Between(1e-12)] = None
    """How many seconds, sentences or rows of patches ahead to predict. Default: the preset's."""
    negatives_from: NegativesFrom | None = None
    """window learns what changes, batch what stays, and mixed both. Default: the preset's."""
    num_noise: Annotated[int | None, Between(1, 16_384)] = None
    """Negatives for each prediction. Default: the whole window, or 128 from elsewhere."""


def parse_band(band: Any) -> tuple[float, float] | None:
    """Read a band as (low, high) in Hz, from two numbers or from text that holds them."""
    if band is None:
        return None
    try:
        low, high = map(float, re.split(r"\s*[-,:\s]\s*", band) if isinstance(band, str) else band)
    except (TypeError, ValueError):
        raise InputError(f"band must be LOW,HIGH in Hz, as in 500,4000, not {band!r}.") from None
    return low, high
