"""Feeding images to a pretrained network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.frames import Block
from ncekit.data.images.modality import SIZES, Images
from ncekit.data.images.sources import Pixels, usual_side
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.encoders.base import Encoder
from ncekit.encoders.export import Exported
from ncekit.encoders.images import ImageEncoder, as_tensor
from ncekit.encoders.pretrained.encoder import PretrainedEncoder, restore_parts
from ncekit.encoders.pretrained.network import ImageInput, ModelCard, PretrainedNetwork, Side
from ncekit.errors import InputError
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder
from ncekit.outputs.output import Output

PIXELS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class _ImagesSpec:
    card: ModelCard
    decoded: Side


@dataclass(frozen=True)
class PretrainedImages(PretrainedEncoder, ImageEncoder):
    """The whole image is resized to a square, and nothing is cropped."""

    INSIDE = "pretrained images"

    decoded: int
    """The side that images are read at. Thumbnails are read as they are, and enlarged smoothly."""

    @classmethod
    def of(cls, network: PretrainedNetwork, recordings: Sequence[Recording]) -> Self:
        form = network.card.input
        assert isinstance(form, ImageInput)
        side = usual_side([x for recording in recordings for x in recording.source])
        decoded = min(x for x in (*SIZES, form.size) if x >= side > 0 or x == form.size)
        return cls(ClassicMetrics.of("", {}), network, decoded)._described()

    @property
    def modality(self) -> Images:
        return Images(self.decoded)

    @property
    def module(self) -> nn.Module:
        return _Pooled(self.card, self.decoded, self.network.module)

    def for_embedding(self, data: Any, skips: Skips) -> Encoder:
        """The side that images are read at depends on the data."""
        return (
            self._fitted(self.network, self.read(data, skips).recordings) if self.choices else self
        )

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        return self.modality.blocks(recordings, skips, self._embed)

    def embed_sample(self, recordings: Sequence[Recording]) -> float:
        self._embed(np.zeros((8, self.decoded, self.decoded, 3), np.float16))
        return 8 / sum(len(recording.source) for recording in recordings)

    def export(self, output: Output, *args: Any, **notes: Any) -> Exported:
        if self.card.config is None:
            raise InputError(
                f"{self.card.name} is a graph already, and can't be exported again. "
                "Use it from Python, or with ncekit predict."
            )
        return super().export(output, *args, **notes)

    def layout(self) -> _ImagesSpec:
        return _ImagesSpec(self.card, self.decoded)

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        layout = stored.section("network", _ImagesSpec)
        return cls(*restore_parts(stored, layout.card, device), layout.decoded)

    def _embed(self, pixels: Pixels) -> Floats:
        pooled = _Pooled(self.card, self.decoded, self.network)
        batches = as_tensor(pixels).split(max(1, PIXELS_AT_ONCE // pooled.side**2))
        return torch.cat([pooled(batch) for batch in batches]).numpy()


class _Pooled(nn.Module):
    """Maps images, where white is 1, to a vector for each layer, side by side."""

    def __init__(
        self, card: ModelCard, decoded: int, network: nn.Module | PretrainedNetwork
    ) -> None:
        super().__init__()
        form = card.input
        assert isinstance(form, ImageInput)
        self.network, self.side = network, form.size if decoded == form.size else form.small_size
        self.by_token = [form.class_token and n == len(card.widths) - 1 for n in card.layers]
        self.mean = nn.Buffer(torch.tensor(form.mean).float()[:, None, None])
        self.std = nn.Buffer(torch.tensor(form.std).float()[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.side:
            images = F.interpolate(images, (self.side, self.side), mode="bicubic").clamp(0, 1)
        layers = self.network((images - self.mean) / self.std)
        return torch.cat(list(map(_pool, layers, self.by_token)), 1)


def _pool(states: Tensor, by_token: bool) -> Tensor:
    if states.ndim == 3:
        return states[:, 0] if by_token else states.mean(1)
    return states.mean((2, 3)) if states.ndim == 4 else states
