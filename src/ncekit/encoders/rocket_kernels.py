"""The fixed convolutions of MiniRocket (Dempster, Schmidt and Webb, 2021), frame by frame."""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

TAPS, KERNELS, MAX_DILATIONS, BIASES = 9, 84, 8, 27
"""Each kernel has so many biases over all its dilations."""
SOFTNESS = 0.05
"""The width of the step at a bias, in deviations. A hard one would flip with rounding."""


class Kernels(nn.Module):
    """Maps frames of (span × channels) samples to the share of them at which each kernel fires.

    A kernel is −1 at six of its nine taps and 2 at the others, summed over a few channels. It ends
    at each of the frame's last `hop` samples in turn, so it looks only back.

    Such kernels can't see a level, which the method gets from padding each case with zeros. Here
    nothing is padded, so the first set of kernels are running means of random mixes of channels.
    """

    taps: Tensor
    """(dilations, hop, TAPS): places in a frame's span."""
    kernels: Tensor
    """(dilations, TAPS × channels, KERNELS)."""
    biases: Tensor
    """(dilations, biases, KERNELS)."""

    def __init__(self, channels: int, hop: int, widest: int) -> None:
        super().__init__()
        dilations = np.unique(np.geomspace(1, widest, MAX_DILATIONS).round().astype(int))
        dilations = np.append(1, dilations)
        back = dilations[:, None, None] * np.arange(TAPS)[::-1] + np.arange(hop)[::-1, None]
        self.channels, count = channels, len(dilations)
        taps = torch.from_numpy(span_of(hop, widest) - 1 - back)
        self.register_buffer("taps", taps, persistent=False)
        self.register_buffer("kernels", torch.zeros(count, TAPS * channels, KERNELS))
        self.register_buffer("biases", torch.zeros(count, BIASES // count, KERNELS))

    def fit(self, frames: Tensor, rng: np.random.Generator) -> None:
        """Choose each kernel's channels at random, and its biases as quantiles of its output."""
        signs = -torch.ones(KERNELS, TAPS)
        for kernel, places in enumerate(combinations(range(TAPS), 3)):
            signs[kernel, list(places)] = 2
        shape = len(self.kernels), KERNELS
        counts = 2 ** rng.uniform(0, np.log2(min(self.channels, TAPS) + 1), shape)
        ranks = rng.random((*shape, self.channels)).argsort(2)
        chosen = torch.from_numpy(ranks < counts.astype(int)[..., None])
        kernels = torch.einsum("kt,dkc->dtck", signs, chosen.float())
        kernels[0] = (chosen[0] * torch.from_numpy(rng.normal(size=chosen.shape[1:]))).T
        self.kernels = kernels.flatten(1, 2)
        self.kernels /= SOFTNESS * self._convolve(frames).std((1, 2), correction=0)[:, None] + 1e-4
        ordered = self._convolve(frames).flatten(1, 2).sort(1).values
        # Multiples of the golden ratio spread evenly, however many are taken.
        numbers = torch.arange(1, self.biases.numel() + 1).view(shape[0], KERNELS, -1).mT
        self.biases = ordered.gather(1, (numbers * (3 - 5**0.5) / 2 % 1 * ordered.shape[1]).long())

    def forward(self, frames: Tensor) -> Tensor:
        pieces = []
        for piece in frames.split(max(1, 256 // self.taps.shape[1])):
            excess = self._convolve(piece)[:, :, :, None] - self.biases[:, None, None]
            pieces.append(excess.clamp_(0, 1).mean(2).transpose(0, 1).flatten(1))
        return torch.cat(pieces)

    def _convolve(self, frames: Tensor) -> Tensor:
        """Return (dilations, frames, hop, KERNELS)."""
        samples: Tensor = frames.unflatten(1, (-1, self.channels))[:, self.taps].flatten(3)
        return samples.transpose(0, 1) @ self.kernels[:, None]


def span_of(hop: int, widest: int) -> int:
    """Count the samples that a frame needs."""
    return (TAPS - 1) * widest + hop
