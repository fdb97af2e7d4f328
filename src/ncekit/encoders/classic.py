"""Encoders that need no training: a modality's own frames, and an image's pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ncekit.data.frames import Block, read_blocks
from ncekit.data.images.modality import CLASSIC_SIDE, Images
from ncekit.data.kinds import any_sequence
from ncekit.data.modality import Modality
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.sequence_modality import SequenceModality, in_time
from ncekit.encoders.images import ImageEncoder
from ncekit.encoders.sequences import SequenceEncoder
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Frames(SequenceEncoder):
    """A modality's classic frames, such as log-mel.

    A subclass passes them through `layers`, and sets its own `INSIDE` and `title`.
    """

    INSIDE, METRICS = "frames", ClassicMetrics

    base: SequenceModality

    @classmethod
    def for_data(cls, modality: Modality, recordings: Sequence[Recording], dense: bool) -> Self:
        base = in_time(modality, cls.INSIDE)
        encoder = cls(ClassicMetrics.of("", {}), base)
        return cls(ClassicMetrics.of(encoder.title, encoder.modality.describe()), base)

    @cached_property
    def modality(self) -> SequenceModality:
        return self.base.classic()

    @property
    def title(self) -> str:
        return f"classic {self.base.CLASSIC_TITLE} features"

    @property
    def width(self) -> int:
        if not self.layers():
            return self.modality.channels
        import torch

        return int(self.reference(torch.zeros(1, self.modality.channels)).shape[1])

    def resolving(self, seconds: float, band: tuple[float, float] | None) -> Self:
        if self.layers() or (base := self.modality.resolving(seconds, band)) == self.modality:
            return self
        metrics = replace(self.metrics, about=self.metrics.about | base.describe())
        return replace(self, metrics=metrics, base=base)

    def vary(self, features: "Tensor", background: "Tensor") -> "Tensor":
        return features if self.layers() else self.modality.frontend.vary(features, background)

    def layers(self) -> list["nn.Module"]:
        return []

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        blocks = read_blocks(self.modality, recordings, skips, "Embedding")
        return self._through_layers(blocks) if self.layers() else blocks

    def _through_layers(self, blocks: Iterator[Block]) -> Iterator[Block]:
        import torch

        runner = self.runner()
        for block in blocks:
            yield block.holding(runner.push(torch.from_numpy(block.values), block.last))

    def layout(self) -> Any:
        return self.base

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: Any) -> Self:
        return cls(stored.decode_metrics(ClassicMetrics), stored.section("network", any_sequence()))


@dataclass(frozen=True)
class Pixels(ImageEncoder):
    """An image's colours on a coarse grid."""

    INSIDE, METRICS = "pixels", ClassicMetrics
    title = "classic pixel features"

    images: Images

    @classmethod
    def for_data(cls, modality: Images, recordings: Sequence[Recording], dense: bool) -> Self:
        about = {
            "Input": f"{modality.size} by {modality.size} pixels, averaged to {CLASSIC_SIDE} a side"
        }
        return cls(ClassicMetrics.of(cls.title, about), modality)

    @property
    def modality(self) -> Images:
        return self.images

    @property
    def width(self) -> int:
        return 3 * CLASSIC_SIDE**2

    @property
    def module(self) -> "nn.Module":
        from ncekit.encoders.tracing import Averages

        return Averages(self._shares)

    @cached_property
    def _shares(self) -> Floats:
        """Each pixel's share in each cell along a side, as in adaptive average pooling."""
        size = self.images.size
        edges, pixels = np.arange(CLASSIC_SIDE + 1) * size / CLASSIC_SIDE, np.arange(size)[:, None]
        inside = (np.floor(edges[:-1]) <= pixels) & (pixels < np.ceil(edges[1:]))
        return np.asarray(inside / inside.sum(0), np.float32)

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        def averages(pixels: NDArray[Any]) -> Floats:
            images = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
            return (self._shares.T @ images @ self._shares).reshape(len(images), -1)

        return self.modality.blocks(recordings, skips, averages)

    def layout(self) -> Images:
        return self.images

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: Any) -> Self:
        return cls(stored.decode_metrics(ClassicMetrics), stored.section("network", Images))
