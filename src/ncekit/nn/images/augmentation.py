"""Random views of a whole batch at once: one resampling, and one matrix of colours for each."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.settings.images import Flips

# At a strength of 1: the chances of a change and of grey, and the most that each change can be.
CHANGED, GREY, FACTOR, HUE = 0.8, 0.2, 0.4, 0.2 * math.pi
ASPECT = 4 / 3
LUMA = torch.tensor([0.299, 0.587, 0.114]).expand(3, 3)
CHROMA = torch.eye(3) - LUMA
QUARTER_TURN = CHROMA @ torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


@dataclass(frozen=True)
class Augmentation:
    """Images are (n, 3, height, width), and each gets its own random changes."""

    flips: Flips
    colour: float

    def views(
        self, images: Tensor, count: int, side: int, least: float, flip: bool = True
    ) -> Tensor:
        """Crops with at least the share `least` of the area, resized, flipped and recoloured.

        Each image's first comes first, and then each one's second, up to `count`.
        """
        with torch.autocast(images.device.type, enabled=False):
            draws = torch.rand(count * len(images), 4, device=images.device)
            area, aspect = least + (1 - least) * draws[:, 0], ASPECT ** (2 * draws[:, 1] - 1)
            spans = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
            centres = (1 - spans) * (2 * draws[:, 2:] - 1)
            spans = spans * self._signs(spans) if flip else spans
            grids = (torch.cat([centres, spans], 1) @ _places(side).to(spans)).view(
                count, -1, side, side, 2
            )
            crops = torch.cat(
                [F.grid_sample(images, x, "bilinear", "border", False) for x in grids]
            )
            return self._recoloured(crops) if self.colour else crops

    def flipped(self, images: Tensor) -> Tensor:
        for axis, signs in zip((3, 2), self._signs(images).T, strict=True):
            images = images.where(signs[:, None, None, None] > 0, images.flip(axis))
        return images

    def _signs(self, images: Tensor) -> Tensor:
        """(n, 2): −1 to mirror left and right, and to mirror top and bottom."""
        chances = images.new_tensor([self.flips != "none", self.flips == "both"]) / 2
        return 1 - 2 * chances.expand(len(images), 2).bernoulli()

    def _recoloured(self, images: Tensor) -> Tensor:
        """Brightness, contrast, saturation and hue are all linear. Nothing is clipped to white."""
        draws = torch.rand(6, len(images), 1, 1, device=images.device)
        changes = self.colour * (draws[4] < CHANGED) * (2 * draws[:4] - 1)
        (bright, contrast, saturation), hue = 1 + FACTOR * changes[:3], HUE * changes[3]
        saturation = saturation * (draws[5] >= GREY * self.colour)
        luma, chroma, turn = (x.to(images) for x in (LUMA, CHROMA, QUARTER_TURN))
        mixing = luma + saturation * (hue.cos() * chroma + hue.sin() * turn)
        pixels = images.flatten(2)
        level = bright * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
        return torch.baddbmm(level, bright * contrast * mixing, pixels).view_as(images)


@cache
def _places(side: int) -> Tensor:
    """(4, side × side × 2): from a crop's centre and spans to the x and y of each of its pixels."""
    line = (2 * torch.arange(side) + 1) / side - 1
    offsets = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    axes = torch.eye(2)[:, None, None].expand(2, side, side, 2)
    return torch.cat([axes, axes * offsets]).flatten(1)
