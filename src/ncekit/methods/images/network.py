"""The network from images to embeddings, around the built-in encoder or a user's."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ncekit.errors import InputError
from ncekit.methods.images.backbones import ImageEncoder, PatchEncoder, Whitening, pooled

GRID = 7


class ImageNetwork(nn.Module):
    """Embeds images (n, 3, size, size), where white is 1, as (n, features).

    The features are the means over each quarter of the last map, or over the whole map of a user's
    encoder.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int, width: int | None, encoder: nn.Module | None) -> None:
        super().__init__()
        self.size, self.is_custom = size, encoder is not None
        self.encoder = self._encoder(width or 0) if encoder is None else encoder
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("scale", torch.ones(()))

    @property
    def side(self) -> int:
        """The side of the encoder's input in training. Crops of half an image aren't enlarged."""
        return self.size if self.is_custom else self.size // 2

    def forward(self, images: Tensor) -> Tensor:
        return self._embedding(self.maps(images)[-1])

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return the encoder's feature maps, each as (n, channels, height, width)."""
        given = self.encoder((images - self.mean) / self.scale)
        maps = list(given) if isinstance(given, list | tuple) else [given]
        if not all(isinstance(x, Tensor) and x.ndim in (2, 4) for x in maps):
            raise InputError(
                "The encoder must give a tensor of (n, width) or (n, width, height, width), and "
                f"gave {[getattr(x, 'shape', type(x).__name__) for x in maps]}. Wrap it in a "
                "module that does."
            )
        return [x if x.ndim == 4 else x[:, :, None, None] for x in maps]

    def vectors(self, images: Tensor) -> Tensor:
        """Return the mean of the last feature map, as (n, channels)."""
        return self.maps(images)[-1].mean((2, 3))

    @torch.no_grad()
    def fit_input(self, images: Tensor) -> list[Tensor]:
        """Fit the scaling and the whitening filters to a sample, and return two views' maps."""
        self.mean.copy_(images.mean((0, 2, 3))[:, None, None])
        self.scale.copy_((images - self.mean).std().clamp(min=1e-6))
        for module in self.modules():
            if isinstance(module, Whitening):
                module.fit((images - self.mean) / self.scale)
        views = images[:2, :, : self.side, : self.side]
        try:
            return self.eval().maps(views)
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"The encoder can't take {tuple(views.shape)}: {error} Set size to suit it."
            ) from error

    @torch.no_grad()
    def fit_batch_norm(self, batches: Iterable[Tensor], everywhere: bool) -> None:
        """Estimate batch norm's statistics from whole images.

        With `everywhere` every layer gets them, and without it only those that have none yet.
        """
        norms = [x for x in self.modules() if isinstance(x, _BatchNorm) and x.track_running_stats]
        norms = [x for x in norms if everywhere or bool((x.state_dict()["running_var"] == 1).all())]
        momenta = [norm.momentum for norm in norms]
        self.eval()
        for number, batch in enumerate(batches if norms else [], 1):
            for norm in norms:
                norm.train().momentum = 1 / number
            self(batch.to(self.mean.device))
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.eval().momentum = momentum

    def _encoder(self, width: int) -> nn.Module:
        return ImageEncoder(self.size, width)

    def _embedding(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3)) if self.is_custom else pooled(maps, 2).flatten(1)


class StudentNetwork(ImageNetwork):
    """An image network that sees more of an image at once, as a teacher's features do."""

    @property
    def side(self) -> int:
        return self.size if self.is_custom else 3 * self.size // 4

    def _encoder(self, width: int) -> nn.Module:
        return ImageEncoder(self.size, width, kernel=3)


class GridNetwork(ImageNetwork):
    """An image network whose map is a grid of half-overlapping patches, each encoded alone."""

    @property
    def side(self) -> int:
        return 2 * self.size // (GRID + 1)

    def forward(self, images: Tensor) -> Tensor:
        return self._embedding(as_grid(self.vectors(self.patches(images))))

    def patches(self, images: Tensor) -> Tensor:
        """Cut images into patches, (n × 49, 3, side, side), row by row."""
        half = self.side // 2
        blocks = images.reshape(-1, 3, GRID + 1, half, GRID + 1, half).permute(0, 2, 4, 1, 3, 5)
        tall = torch.cat([blocks[:, :-1], blocks[:, 1:]], 4)
        return torch.cat([tall[:, :, :-1], tall[:, :, 1:]], 5).reshape(-1, 3, self.side, self.side)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but freeze a user's batch norm, or one patch would reveal the others."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def _encoder(self, width: int) -> nn.Module:
        return PatchEncoder(self.side, width)


def as_grid(vectors: Tensor) -> Tensor:
    """Arrange patch vectors (n × 49, width) as maps (n, width, 7, 7)."""
    return vectors.reshape(-1, GRID, GRID, int(vectors.shape[1])).permute(0, 3, 1, 2)
