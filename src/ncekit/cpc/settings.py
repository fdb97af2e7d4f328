"""Settings of contrastive predictive coding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from ncekit.data.options import ModalitySettings, TextSettings
from ncekit.encoders.settings import Layer, Rate, Window
from ncekit.settings import Between, NegativesFrom
from ncekit.training.settings import ImageSettings, TrainingSettings

if TYPE_CHECKING:
    SourceName = Any  # In Python, a teacher may also be a path or a model.
else:
    SourceName = str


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
class CPCSettings(TeacherSettings, ImageSettings, TextSettings, ModalitySettings, TrainingSettings):
    width: Annotated[int | None, Between(8, 2048)] = None
    """Features in a frame's context. The encoder scales with it. Default: the preset's."""
    window: Annotated[float | None, Between(1e-12)] = None
    """Seconds, or sentences, in a training example. Default: the preset's, or less if short."""
    horizon: Annotated[float | None, Between(1e-12)] = None
    """How many seconds, sentences or rows of patches ahead to predict. Default: the preset's."""
    negatives_from: NegativesFrom | None = None
    """window learns what changes, batch what stays, and mixed both. Default: the preset's."""
    num_noise: Annotated[int | None, Between(1, 16_384)] = None
    """Negatives for each prediction. Default: the whole window, or 128 from elsewhere."""
