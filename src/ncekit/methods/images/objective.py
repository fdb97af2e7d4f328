"""The base class of the objectives for images, which differ in where their keys come from."""

from typing import Any, ClassVar

from torch import Tensor, nn

from ncekit.losses import Stats
from ncekit.methods.images.augmentation import Augmentation
from ncekit.methods.images.network import ImageNetwork

HIDDEN, KEY = 128, 64
# As a share of the image's.
MIN_VIEW_AREA = 0.25


class ImageObjective(nn.Module):
    """The base of the image methods, which turn a batch into a loss. A subclass defines `loss`.

    `maps` is an example of the encoder's output, and `images` is the number of training images.
    """

    TITLE: ClassVar[str]
    PICKS: ClassVar[str] = "an image's other view"
    """What the method's queries pick, in the verdict's words."""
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
        """Return every image's first random view, followed by every image's second."""
        return self.augment.views(images, 2, self.network.side, MIN_VIEW_AREA)

    def loss(self, views: Tensor, stats: Stats | None = None) -> Tensor:
        """Return the method's loss for a batch of `views`."""
        raise NotImplementedError

    def _head(self, width: int) -> nn.Module:
        """Make the projection head, from the encoder's `width` to `KEY` channels."""
        hidden = nn.Linear(width, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(HIDDEN, KEY))
