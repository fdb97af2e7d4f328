"""What turns a batch of images into a loss. Methods differ in where the keys come from."""

from typing import Any, ClassVar

from torch import Tensor, nn

from ncekit.losses import Stats
from ncekit.nn.images.augmentation import Augmentation
from ncekit.nn.images.network import ImageNetwork

HIDDEN, KEY = 128, 64
# The least share of an image's area in a view.
VIEW = 0.25


class ImageObjective(nn.Module):
    """`maps` is an example of what the encoder gives, and `images` is how many it trains on."""

    TITLE: ClassVar[str]
    PICKS: ClassVar[str] = "an image's other view"
    NETWORK: ClassVar[type[ImageNetwork]] = ImageNetwork
    BATCH_SIZE: ClassVar[int] = 128
    TEMPERATURE: ClassVar[float] = 0.2

    def __init__(
        self, network: ImageNetwork, maps: list[Tensor], settings: Any, images: int
    ) -> None:
        super().__init__()
        self.network, self.augment = network, Augmentation(settings.flips, float(settings.colour))
        self.temperature = float(settings.temperature or self.TEMPERATURE)
        self.head = self._head(maps[-1].shape[1])

    def forward(self, images: Tensor, stats: Stats | None = None) -> Tensor:
        return self.loss(self.views(images), stats)

    def views(self, images: Tensor) -> Tensor:
        """Each image's first view, and then each one's second."""
        return self.augment.views(images, 2, self.network.side, VIEW)

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        raise NotImplementedError

    def _head(self, width: int) -> nn.Module:
        hidden = nn.Linear(width, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(HIDDEN, KEY))
