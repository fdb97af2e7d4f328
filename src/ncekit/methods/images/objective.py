"""Random views of images, and the base class of the objectives that compare them."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.losses import Stats
from ncekit.methods.images.network import ImageNetwork
from ncekit.training.settings import Flips

# At a strength of 1: the chances of a change and of grey, and the most that each change can be.
CHANGED, GREY, FACTOR, HUE = 0.8, 0.2, 0.4, 0.2 * math.pi
ASPECT = 4 / 3
LUMA = torch.tensor([0.299, 0.587, 0.114]).expand(3, 3)
CHROMA = torch.eye(3) - LUMA
QUARTER_TURN = CHROMA @ torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
HIDDEN, KEY = 128, 64
# As a share of the image's.
MIN_VIEW_AREA = 0.25


@dataclass(frozen=True)
class Augmentation:
    """Random crops, flips and colour changes, drawn for each image of (n, 3, height, width)."""

    flips: Flips
    colour: float

    def views(
        self, images: Tensor, count: int, side: int, least: float, flip: bool = True
    ) -> Tensor:
        """Return `count` random crops of each image, resized to `side`, flipped and recoloured.

        A crop has at least the share `least` of the area. The result holds every image's first
        view, then every image's second, and so on.
        """
        with torch.autocast(images.device.type, enabled=False):
            draws = torch.rand(count * len(images), 4, device=images.device)
            area, aspect = least + (1 - least) * draws[:, 0], ASPECT ** (2 * draws[:, 1] - 1)
            spans = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
            centres = (1 - spans) * (2 * draws[:, 2:] - 1)
            spans = spans * self._flip_signs(spans) if flip else spans
            grids = torch.cat([centres, spans], 1) @ _grid_basis(side).to(spans)
            grids = grids.view(count, -1, side, side, 2)
            crops = torch.cat(
                [F.grid_sample(images, x, "bilinear", "border", False) for x in grids]
            )
            return self._recoloured(crops) if self.colour else crops

    def flipped(self, images: Tensor) -> Tensor:
        """Mirror each image at random, in the directions that `flips` allows."""
        for axis, signs in zip((3, 2), self._flip_signs(images).T, strict=True):
            images = images.where(signs[:, None, None, None] > 0, images.flip(axis))
        return images

    def _flip_signs(self, images: Tensor) -> Tensor:
        """Draw (n, 2) signs. −1 mirrors left and right in column 0, and top and bottom in 1."""
        chances = images.new_tensor([self.flips != "none", self.flips == "both"]) / 2
        return 1 - 2 * chances.expand(len(images), 2).bernoulli()

    def _recoloured(self, images: Tensor) -> Tensor:
        """Jitter brightness, contrast, saturation and hue, all in one linear map.

        Nothing is clipped to white.
        """
        draws = torch.rand(6, len(images), 1, 1, device=images.device)
        changes = self.colour * (draws[4] < CHANGED) * (2 * draws[:4] - 1)
        (bright, contrast, saturation), hue = 1 + FACTOR * changes[:3], HUE * changes[3]
        saturation = saturation * (draws[5] >= GREY * self.colour)
        luma, chroma, turn = (x.to(images) for x in (LUMA, CHROMA, QUARTER_TURN))
        mixing = luma + saturation * (hue.cos() * chroma + hue.sin() * turn)
        pixels = images.flatten(2)
        level = bright * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
        return torch.baddbmm(level, bright * contrast * mixing, pixels).view_as(images)


class ImageObjective(nn.Module):
    """The base of the image methods, which turn a batch into a loss. A subclass defines `loss`.

    `maps` is an example of the encoder's output, and `images` is the number of training images.
    """

    TITLE: ClassVar[str]
    PICKS: ClassVar[str] = "an image's other view"
    """What the method's queries pick, in the verdict's words."""
    ON_GRID: ClassVar[bool] = False
    """Whether the network encodes each patch of a grid alone."""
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


@cache
def _grid_basis(side: int) -> Tensor:
    """Return the (4, side × side × 2) map from a crop's centre and spans to its pixels' x and y."""
    line = (2 * torch.arange(side) + 1) / side - 1
    offsets = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    axes = torch.eye(2)[:, None, None].expand(2, side, side, 2)
    return torch.cat([axes, axes * offsets]).flatten(1)
