"""The encoders of whole images and of patches, which begin with the same fixed filters."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KERNEL, STRIDE, FILTERS, FLOOR = 4, 2, 16, 0.01


class Whitening(nn.Module):
    """Fixed filters: the principal axes of small patches, whitened and split by their sign.

    A network spends its first minutes learning filters like these, which cost nothing to compute.
    """

    weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(2 * FILTERS, 3, KERNEL, KERNEL))

    def fit(self, images: Tensor) -> None:
        patches = F.unfold(images, KERNEL, stride=KERNEL - 1).transpose(1, 2).flatten(0, 1)
        variances, axes = torch.linalg.eigh((patches.T @ patches).double() / len(patches))
        filters = (axes / (variances + FLOOR).sqrt()).T[-FILTERS:]
        self.weight.copy_(torch.cat([filters, -filters]).view_as(self.weight))

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return F.conv2d(images, self.weight, stride=STRIDE).relu_()


class ImageEncoder(nn.Module):
    """A small convolutional network, which returns the feature map of each stage.

    Stages halve the side until about 4 is left, and the last one widens, with a `kernel` that wide.
    """

    def __init__(self, size: int, width: int, kernel: int = 1) -> None:
        super().__init__()
        halvings = range((size // 8).bit_length() - 1, 0, -1)
        widths = [2 * FILTERS, *(max(width >> n, min(width, 2 * FILTERS)) for n in halvings)]
        self.whitening = Whitening()
        # Pooling costs four times as much as a stride, so only the smallest map is pooled.
        self.stages = nn.ModuleList(
            _stage(nn.Conv2d(a, b, 3, 2, 1, bias=False)) for a, b in pairwise(widths[:-1])
        )
        self.stages.append(
            _stage(nn.Conv2d(widths[-2], widths[-1], 3, 1, 1, bias=False), nn.MaxPool2d(2))
        )
        self.stages.append(_stage(nn.Conv2d(widths[-1], width, kernel, 1, kernel // 2, bias=False)))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.whitening(F.pad(images, (1, 1, 1, 1), "replicate"))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class PatchEncoder(nn.Module):
    """Encodes each patch by itself. It uses no batch statistic, so no patch reveals another."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.cells = min(3, (size - KERNEL) // STRIDE + 1)
        self.whitening, self.layers = Whitening(), nn.Sequential()
        for inputs in (2 * FILTERS * self.cells**2, width):
            self.layers.extend([nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()])

    def forward(self, patches: Tensor) -> Tensor:
        maps = pooled(self.whitening(patches), self.cells)
        vectors: Tensor = self.layers(maps.permute(0, 2, 3, 1).flatten(1))
        return vectors


def pooled(maps: Tensor, cells: int) -> Tensor:
    """Average-pool maps to `cells` by `cells`, overlapping if needed. ONNX can export it."""
    side = int(maps.shape[-1])
    if side <= cells:
        return maps
    return F.avg_pool2d(maps, side - (cells - 1) * (side // cells), side // cells)


def _stage(convolution: nn.Conv2d, *pooling: nn.Module) -> nn.Module:
    norm = nn.BatchNorm2d(convolution.out_channels)
    return nn.Sequential(convolution, *pooling, norm, nn.ReLU(inplace=True))
