"""Random views of a whole batch at once: one resampling, and one matrix of colours for each."""

import math
from dataclasses import dataclass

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

    def view(self, images: Tensor, side: int, least: float, flip: bool = True) -> Tensor:
        """A crop with at least the share `least` of the area, resized, flipped and recoloured."""
        with torch.autocast(images.device.type, enabled=False):
            area, aspect = _uniform(images, least, 1), ASPECT ** _uniform(images, -1, 1)
            spans = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
            centres = (1 - spans) * (2 * torch.rand_like(spans) - 1)
            spans = spans * self._signs(images) if flip else spans
            line = (2 * torch.arange(side, device=images.device) + 1) / side - 1
            x, y = (centres[..., None] + spans[..., None] * line).unbind(1)
            grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1)
            crops = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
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
        strength = self.colour * (_uniform(images, 0, 1) < CHANGED)
        bright, contrast, saturation, hue = (
            (strength * _uniform(images, -1, 1))[:, None, None] for _ in range(4)
        )
        bright, contrast, saturation = (1 + FACTOR * x for x in (bright, contrast, saturation))
        saturation = saturation * (_uniform(images, 0, 1) >= GREY * self.colour)[:, None, None]
        luma, chroma, turn = (x.to(images) for x in (LUMA, CHROMA, QUARTER_TURN))
        mixing = luma + saturation * ((HUE * hue).cos() * chroma + (HUE * hue).sin() * turn)
        pixels = images.flatten(2)
        level = bright * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
        return torch.baddbmm(level, bright * contrast * mixing, pixels).view_as(images)


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return images.new_empty(len(images)).uniform_(low, high)
