"""Encoders of the parts of an agent's observation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

MAX_DEVIATIONS, SMALL_SIDE = 10, 9


class Scaling(nn.Module):
    """Standardises the last axis, and clips it so that what was rare or constant can't explode."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, sample: Tensor) -> None:
        deviation, mean = torch.std_mean(sample.reshape(-1, len(self.mean)).cpu().double(), 0)
        self.mean.copy_(mean)
        self.scale.copy_((1 / deviation).where(deviation > 1e-12 + 1e-7 * mean.abs(), 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_(self.scale).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def continuous_encoder(size: int, width: int) -> nn.Module:
    """Make the encoder of `size` continuous values."""
    return nn.Sequential(Scaling(size), nn.Linear(size, width))


class DiscreteEncoder(nn.Module):
    """Encodes discrete values, as the sum of a learned vector for each."""

    offsets: Tensor

    def __init__(self, counts: Sequence[int], width: int) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.tensor([0, *counts[:-1]]).cumsum(0), persistent=False)
        self.vectors = nn.EmbeddingBag(sum(counts), width, mode="sum")
        nn.init.normal_(self.vectors.weight, std=len(counts) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        vectors: Tensor = self.vectors(x.long() + self.offsets)
        return vectors


class PixelEncoder(nn.Module):
    """Encodes a flattened (height, width, channels) image, by strided convolutions."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        self.shape, (*sides, channels) = tuple(shape), shape
        self.scaling, self.layers = Scaling(channels), nn.Sequential()
        while min(sides) > SMALL_SIDE:
            stride = 4 if min(sides) >= 40 else 2
            self.layers.extend([nn.Conv2d(channels, 16, 4, stride, int(stride == 2)), nn.ReLU()])
            sides, channels = [side // stride for side in sides], 16
        cells = (sides[0] - 2) * (sides[1] - 2)
        self.layers.extend(
            [nn.Conv2d(channels, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * cells, width)]
        )

    def forward(self, x: Tensor) -> Tensor:
        images = self.scaling(torch.unflatten(x, 1, self.shape)).permute(0, 3, 1, 2)
        vectors: Tensor = self.layers(images)
        return vectors
