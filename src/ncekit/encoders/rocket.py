"""MiniRocket's features of series (Dempster, Schmidt and Webb, 2021), which need no training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Annotated, Any, Self

import numpy as np
import torch
from msgspec import Meta, structs
from torch import Tensor, nn

from ncekit.data.frames import Block, read_blocks, unit_to_label
from ncekit.data.frontends import Changes, Spans
from ncekit.data.modality import Modality
from ncekit.data.recordings import Recording, Skips
from ncekit.data.sequence_modality import usual_seconds
from ncekit.data.series.modality import Series
from ncekit.encoders.sequences import SequenceEncoder
from ncekit.errors import InputError
from ncekit.evaluation.linear import Fit, fit_ridge
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder
from ncekit.training.task import Tensors, prefixed, under

TAPS, KERNELS, MAX_DILATIONS, BIASES = 9, 84, 8, 27
"""Each kernel has so many biases over all its dilations."""
SOFTNESS = 0.05
"""The width of the step at a bias, in deviations. A hard one would flip with rounding."""
MAX_WIDEST, MAX_FRAME = 256, 1 << 15
SAMPLED_PIECES, PIECE_FRAMES, BLOCK_FRAMES = 64, 16, 1024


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
        self.channels, self.span, count = channels, span_of(hop, widest), len(dilations)
        taps = torch.from_numpy(self.span - 1 - back)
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
        pieces, size = [], max(1, 256 // self.taps.shape[1])
        for piece in [frames] if torch.onnx.is_in_onnx_export() else frames.split(size):
            excess = self._convolve(piece)[:, :, :, None] - self.biases[:, None, None]
            pieces.append(excess.clamp_(0, 1).mean(2).transpose(0, 1).flatten(1))
        return torch.cat(pieces)

    def _convolve(self, frames: Tensor) -> Tensor:
        """Return (dilations, frames, hop, KERNELS)."""
        samples: Tensor = frames.reshape(-1, self.span, self.channels)[:, self.taps].flatten(3)
        return samples.transpose(0, 1) @ self.kernels[:, None]


class Reaching(Series):
    """The same series, with frames that reach back as far as the widest kernel."""

    widest: int = 1

    @cached_property
    def frontend(self) -> Changes:
        return Spans(self.hop, span_of(self.hop, self.widest), self.centres, self.scales)


@dataclass(frozen=True)
class _RocketSpec:
    series: Series
    widest: Annotated[int, Meta(ge=1, le=MAX_WIDEST)]
    """The largest dilation."""


@dataclass(frozen=True)
class Rocket(SequenceEncoder):
    """The mean of an item's frames is MiniRocket's share of positive values."""

    INSIDE, METRICS = "rocket", ClassicMetrics
    title = "MiniRocket features"

    sizes: _RocketSpec
    kernels: Kernels

    @classmethod
    def for_data(cls, modality: Modality, recordings: Sequence[Recording], dense: bool) -> Self:
        """The widest kernel spans a short recording, or else a window of a long one."""
        if not isinstance(modality, Series):
            raise InputError(f"rocket is for series, and this is {modality.NOUN}. Use classic.")
        series, count = Series(*structs.astuple(modality)[:8]), len(modality.centres)
        seconds = unit_to_label(recordings, np.zeros(0), series).window or usual_seconds(
            recordings, 0.5
        )
        most = min(MAX_WIDEST, MAX_FRAME // count // TAPS)
        widest = int(np.clip((seconds * series.rate - 1) // (TAPS - 1), 1, most))
        about = {
            "Columns": series.roles.describe(),
            "Kernels": f"up to {span_of(1, widest)} samples long",
        }
        encoder = cls(
            ClassicMetrics.of(cls.title, about),
            _RocketSpec(series, widest),
            Kernels(count, series.hop, widest),
        )
        encoder.kernels.fit(encoder._sample(recordings, rng := np.random.default_rng(0)), rng)
        return encoder

    @cached_property
    def modality(self) -> Reaching:
        return Reaching(**structs.asdict(self.sizes.series), widest=self.sizes.widest)

    @property
    def width(self) -> int:
        return self.kernels.biases.numel()

    def layers(self) -> list[nn.Module]:
        return [self.kernels]

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        for block in read_blocks(self.modality, recordings, skips, "Embedding"):
            pieces = torch.from_numpy(block.values).split(BLOCK_FRAMES)
            for number, piece in enumerate(pieces):
                ends = block.fresh and not number, block.last and piece is pieces[-1]
                first = block.first + number * BLOCK_FRAMES
                yield Block(block.recording, first, self.kernels(piece).numpy(), *ends)

    def head_fit(self, regression: bool, given: Fit | None) -> Fit:
        """Ridge regression on the means alone, as the method has it."""
        return given or partial(fit_ridge, regression=regression, columns=self.width)

    def layout(self) -> _RocketSpec:
        return self.sizes

    def weights(self) -> Tensors:
        return prefixed("rocket", self.kernels.state_dict())

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        layout = stored.section("network", _RocketSpec)
        kernels = Kernels(len(layout.series.centres), layout.series.hop, layout.widest)
        with stored.loading_weights(has_user_modules=False):
            kernels.load_state_dict(under("rocket", stored.weights))
        return cls(stored.decode_metrics(ClassicMetrics), layout, kernels)

    def _sample(self, recordings: Sequence[Recording], rng: np.random.Generator) -> torch.Tensor:
        """Take frames from all over the data, each with the past that it would have."""
        modality, frame = self.modality, self.modality.frame_seconds
        runs = [(x, *run) for x in recordings for run in modality.runs(x)]
        lengths, frames = np.array([stop - start for _, start, stop in runs]), list[Any]()
        length = modality.frontend.span / modality.rate + PIECE_FRAMES * frame
        for number in rng.choice(len(runs), SAMPLED_PIECES, p=lengths / lengths.sum()):
            recording, start, stop = runs[number]
            start += frame * int(rng.uniform(0, max(0, stop - start - 2 * length)) / frame)
            found = np.concatenate(
                [*modality.frames(recording, start, min(stop, start + 2 * length))]
            )
            frames.append(found[rng.integers(len(found), size=PIECE_FRAMES)])
        return torch.from_numpy(np.concatenate(frames))


def span_of(hop: int, widest: int) -> int:
    """Count the samples that a frame needs."""
    return (TAPS - 1) * widest + hop
