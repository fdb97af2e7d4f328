"""Feeding images to a pretrained network."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.frames import Block
from ncekit.data.images.modality import SIZES, Images
from ncekit.data.images.sources import Pixels, decode, usual_side
from ncekit.data.modality import Modality
from ncekit.data.options import MAX_SIZE
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.encoders.base import Encoder, Part
from ncekit.encoders.export import Exported
from ncekit.encoders.images import ImageEncoder, as_tensor
from ncekit.encoders.pretrained.details import fit_whitening, pool_details, variety
from ncekit.encoders.pretrained.encoder import PretrainedEncoder, restore_parts
from ncekit.encoders.pretrained.network import Count, ImageInput, ModelCard, PretrainedNetwork, Side
from ncekit.encoders.store import FeatureStore
from ncekit.errors import InputError, InputWarning
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder
from ncekit.outputs.output import Output
from ncekit.training.task import Tensors

PIXELS_AT_ONCE = 1 << 18
WHITENING = "details.whitening"
FEWEST_SAMPLED, SAMPLED = 16, 64
"""The images that show which patches are common."""
ENLARGED = 1.5
"""Times the model's side, where details are the default and the photos are larger than that."""
ALIKE, VARIED = 0.45, 0.67
"""Up to the first `variety`, details are the default, and up to the second a choice."""


@dataclass(frozen=True)
class _ImagesSpec:
    card: ModelCard
    decoded: Side
    detailed: Count | None = None


@dataclass(frozen=True)
class PretrainedImages(PretrainedEncoder, ImageEncoder):
    """The whole image is resized to a square, and nothing is cropped."""

    INSIDE = "pretrained images"

    decoded: int
    """The side that images are read at. Thumbnails are read as they are, and enlarged smoothly."""
    detailed: int | None = None
    """A layer that gives the details of an image, and not the mean of its patches."""
    whitening: Tensor | None = field(default=None, compare=False)
    """Of that layer's patches."""

    @classmethod
    def of(cls, network: PretrainedNetwork, recordings: Sequence[Recording]) -> Self:
        form = network.card.input
        assert isinstance(form, ImageInput)
        side = _usual_side(recordings)
        decoded = min(x for x in (*SIZES, form.size) if x >= side > 0 or x == form.size)
        return cls(ClassicMetrics.of("", {}), network, decoded)._described()

    @property
    def modality(self) -> Images:
        return Images(self.decoded)

    @property
    def module(self) -> nn.Module:
        return _Pooled(self, self.network.module)

    def forms(self, modality: Modality, recordings: Sequence[Recording]) -> dict[str, Encoder]:
        """Among photos that are alike, a late layer of DINOv2 gives their details."""
        usual = self.fit(modality, recordings)
        assert isinstance(usual, PretrainedImages)
        is_dino = str((self.card.config or {}).get("model_type")).startswith("dinov2")
        if not is_dino or len(self.choices) < 2 or not len(survey := usual._survey(recordings)):
            return {"": usual}
        if (share := survey[0, 0]) > VARIED:
            return {"": usual}
        last, late, *others = self.choices
        if share <= ALIKE and _usual_side(recordings) > usual.decoded:
            usual = replace(usual, decoded=min(MAX_SIZE, 8 * round(ENLARGED * usual.decoded / 8)))
            survey = usual._survey(recordings)
        layers = (late, last, *others) if share <= ALIKE else self.choices
        network = replace(usual.network, card=replace(usual.card, layers=layers, tried=layers))
        whitening = torch.from_numpy(survey[1:])
        return {"": replace(usual, network=network, detailed=late, whitening=whitening)}

    def parts(self) -> list[Part]:
        name = f"layer {self.detailed}"
        return [
            x._replace(name=f"details of {name}") if x.name == name else x for x in super().parts()
        ]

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
        return _ImagesSpec(self.card, self.decoded, self.detailed)

    def weights(self) -> Tensors:
        return super().weights() | ({} if self.whitening is None else {WHITENING: self.whitening})

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        layout = stored.section("network", _ImagesSpec)
        metrics, network = restore_parts(stored, layout.card, device)
        whitening = stored.weights.get(WHITENING)
        if layout.detailed in layout.card.layers:
            width = layout.card.widths[layout.detailed]
            if whitening is None or whitening.shape != (1 + width, width):
                raise folder.damaged(
                    stored.path / folder.CONFIG, "its details don't fit the weights"
                )
        return cls(metrics, network, layout.decoded, layout.detailed, whitening)

    def _fingerprint(self, layers: Sequence[int]) -> str:
        usual = super()._fingerprint(layers)
        if self.whitening is None or self.detailed not in layers:
            return usual
        return f"{usual} {self.detailed} {hashlib.sha256(self.whitening.numpy().data).hexdigest()}"

    def _survey(self, recordings: Sequence[Recording]) -> Floats:
        """Return a row of the images' variety above their whitening, or no rows if they are few.

        The sample goes by the files' content, so it and the cache outlast most changes to a folder.
        """
        sample = sorted(recordings, key=lambda x: self.modality.fingerprint(x) or "")[:SAMPLED]
        pictures = [x for recording in sample for x in recording.source]
        pictures = pictures[:: max(1, len(pictures) // SAMPLED)][:SAMPLED]
        pooled = _Pooled(self, self.network)

        def compute() -> Floats:
            chunks = decode(pictures, self.decoded, Skips(False, batched=True), "Surveying")
            # A damaged file is reported when all are embedded.
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                states = [pooled.states(x)[:2] for _, some in chunks for x in pooled.batches(some)]
            if sum(len(last) for last, _ in states) < FEWEST_SAMPLED:
                return np.zeros((0, 1), np.float32)
            last, late = map(torch.cat, zip(*states, strict=True))
            whitening = fit_whitening(late)
            return torch.cat([variety(last).expand_as(whitening[:1]), whitening]).numpy()

        return np.asarray(FeatureStore(self, sample, Skips(False)).array("survey", compute))

    def _embed(self, pixels: Pixels) -> Floats:
        pooled = _Pooled(self, self.network)
        return torch.cat([pooled(batch) for batch in pooled.batches(pixels)]).numpy()


def _usual_side(recordings: Sequence[Recording]) -> float:
    return usual_side([x for recording in recordings for x in recording.source])


class _Pooled(nn.Module):
    """Maps images, where white is 1, to a vector for each layer, side by side."""

    def __init__(self, encoder: PretrainedImages, network: nn.Module | PretrainedNetwork) -> None:
        super().__init__()
        card, form = encoder.card, encoder.card.input
        assert isinstance(form, ImageInput)
        self.network, self.layers, self.detailed = network, card.layers, encoder.detailed
        self.side = encoder.decoded if encoder.decoded >= form.size else form.small_size
        self.by_token = len(card.widths) - 1 if form.class_token else None
        self.whitening = nn.Buffer(
            torch.zeros(0) if encoder.whitening is None else encoder.whitening
        )
        self.mean = nn.Buffer(torch.tensor(form.mean).float()[:, None, None])
        self.std = nn.Buffer(torch.tensor(form.std).float()[:, None, None])

    def batches(self, pixels: Pixels) -> Sequence[Tensor]:
        return torch.split(as_tensor(pixels), max(1, PIXELS_AT_ONCE // self.side**2))

    def states(self, images: Tensor) -> list[Tensor]:
        if images.shape[-1] != self.side:
            images = F.interpolate(images, (self.side, self.side), mode="bicubic").clamp(0, 1)
        return self.network((images - self.mean) / self.std)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(list(map(self._pool, self.layers, self.states(images))), 1)

    def _pool(self, layer: int, states: Tensor) -> Tensor:
        if states.ndim != 3:
            return states.mean((2, 3)) if states.ndim == 4 else states
        if layer == self.detailed:
            return pool_details(states, self.whitening)
        return states[:, 0] if layer == self.by_token else states.mean(1)
