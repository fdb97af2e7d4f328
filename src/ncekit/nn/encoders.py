"""Encoders: frames (batch, time, channels) to latents (batch, time, width)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class FrameEncoder(nn.Sequential):
    """A small network that sees each frame alone."""

    def __init__(self, channels: int, hidden: int, width: int) -> None:
        super().__init__(
            nn.Linear(channels, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, width),
            nn.LayerNorm(width, elementwise_affine=False),
        )


class WaveformEncoder(nn.Module):
    """The five strided convolutions of the 2018 paper, padded on the left alone.

    Each kernel is twice its stride. So with channels last, and `stride` steps side by side in a
    row, a layer is one matrix product: y[t] = A x[t] + B x[t + 1].
    """

    STRIDES = (5, 4, 2, 2, 2)
    HOP = math.prod(STRIDES)
    HISTORY = 305  # A frame's receptive field of 465 samples, less its own 160.

    def __init__(self, width: int) -> None:
        super().__init__()
        first, *others = self.STRIDES
        self.first = nn.Linear(2 * first, width)
        nn.init.kaiming_normal_(self.first.weight)
        nn.init.zeros_(self.first.bias)
        self.weights = nn.ParameterList(
            torch.randn(2 * width, stride * width) / (stride * width) ** 0.5 for stride in others
        )
        self.biases = nn.ParameterList(torch.zeros(width) for _ in others)

    def forward(self, frames: Tensor) -> Tensor:
        samples = F.pad(frames.flatten(1), (self.HISTORY, 0))
        # On a CPU, one row at a time keeps the wide early layers in the cache.
        rows = samples.split(1 if samples.device.type == "cpu" else len(samples))
        first = self.STRIDES[0]
        x = torch.cat([self._layer(0, self.first(r.unfold(1, 2 * first, first))) for r in rows])
        for index in range(1, len(self.weights)):
            x = self._layer(index, x)
        return x.relu()

    def _layer(self, index: int, x: Tensor) -> Tensor:
        """ReLU, then a convolution, on (batch, time, width)."""
        weight = self.weights[index]
        blocks = x.relu().reshape(len(x), -1, weight.shape[1])
        early, late = _linear(blocks, weight).chunk(2, dim=2)
        y: Tensor = (early[:, :-1] + late[:, 1:]).add_(self.biases[index])
        return y


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T, by way of oneDNN's 1 × 1 convolution on AMD, where MKL is slow."""
    if x.device.type == "cpu" and _is_amd():
        return F.conv2d(x.mT[:, :, None], weight[:, :, None, None])[:, :, 0].mT
    return F.linear(x, weight)


def _is_amd() -> bool:
    return "AMD" in str(torch.cpu.get_capabilities().get("cpu_name", ""))
