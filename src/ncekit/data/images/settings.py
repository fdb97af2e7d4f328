"""Settings of the models of images."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ncekit.settings import Between
from ncekit.training.settings import TrainingSettings

Flips = Literal["horizontal", "both", "none"]
MIN_SIZE, MAX_SIZE = 16, 512
Side = Annotated[int | None, Between(MIN_SIZE, MAX_SIZE)]


@dataclass(kw_only=True, eq=False, repr=False)
class ImageSettings:
    size: Side = None
    """The side that images are resized to, a multiple of 8. Default: 64, or 32 if small."""
    flips: Flips = "horizontal"
    """Mirrorings that leave an image's meaning alone: both for microscopes, none for writing."""
    colour: Annotated[float, Between(0, 2)] = 1.0
    """How much to vary images' colour, brightness and contrast. 0 where those carry meaning."""
    temperature: Annotated[float | None, Between(0.01, 10)] = None
    """What the cosines of images are divided by. Default: the method's."""


@dataclass(kw_only=True, eq=False, repr=False)
class ViewSettings(ImageSettings, TrainingSettings):
    width: Annotated[int | None, Between(8, 2048)] = None
    """Channels in the encoder's last layer. Default: 256, or 512 for a long budget."""


@dataclass(kw_only=True, eq=False, repr=False)
class MoCoSettings(ViewSettings):
    num_noise: Annotated[int | None, Between(1, 1 << 17)] = None
    """Keys in the queue. Default: 1,024, or a quarter of the images if that is fewer."""
    momentum: Annotated[float, Between(0, 1)] = 0.9
    """The share of its weights that the keys' encoder keeps at each step."""
