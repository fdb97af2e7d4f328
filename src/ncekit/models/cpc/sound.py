"""Sound as a domain of CPC: its presets, its frames and its networks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ncekit.data import audio
from ncekit.data.frames import cut
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.evaluation.steadiness import change
from ncekit.nn.encoders import FrameEncoder
from ncekit.nn.frontends import Frontend, LogMel, Waveform
from ncekit.nn.waveform import WaveformEncoder
from ncekit.settings.cpc import MIN_RATE, NegativesFrom


@dataclass(frozen=True)
class Preset:
    width: int
    window: float
    horizon: float
    negatives_from: NegativesFrom
    batch_size: int
    learning_rate: float
    cell: type[nn.LSTM | nn.GRU]
    dropout: float
    weight_decay: float
    pace: float
    """Training plays each window faster or slower, by a factor of up to e to this power."""


def fast() -> Preset:
    # An LSTM, since oneDNN fuses it on CPUs and doesn't fuse the GRU.
    return Preset(
        288, 0.48, 0.1, "mixed", 32, 3e-3, nn.LSTM, dropout=0.2, weight_decay=0.7, pace=0.3
    )


def paper() -> Preset:
    return Preset(
        256, 1.28, 0.12, "batch", 8, 2e-4, nn.GRU, dropout=0.0, weight_decay=0.0, pace=0.0
    )


class Sound:
    """Reads sound at the model's rate, as log-mel frames or, for the paper's model, as samples."""

    CLASSIC = "log-mel"

    def __init__(self, preset: str, rate: int) -> None:
        self.rate, self.raw = rate, preset == "paper"
        self.preset = paper() if self.raw else fast()
        self.frontend: Frontend = (
            Waveform(WaveformEncoder.HOP, WaveformEncoder.HISTORY) if self.raw else LogMel(rate)
        )
        self.frame_seconds, self.channels = self.frontend.hop / rate, self.frontend.width
        self.slices = 1 if self.raw else LogMel.STACK
        self.overlap = (self.frontend.span - 1) // self.frontend.hop

    @staticmethod
    def index(data: Any, rate: int | None, skips: Skips) -> list[Recording]:
        return audio.index(data, rate, skips)

    @staticmethod
    def usual_rate(preset: str, recordings: Sequence[Recording]) -> int:
        seconds: Counter[int] = Counter()
        for recording in recordings:
            seconds[recording.rate] += round(1000 * recording.seconds)
        return 16_000 if preset == "paper" else max(MIN_RATE, seconds.most_common(1)[0][0])

    def frames(
        self, recording: Recording, start: float = 0.0, stop: float | None = None
    ) -> Iterator[Floats]:
        front = self.frontend
        blocks = audio.samples(recording, self.rate, start, stop)
        for samples in cut(blocks, front.hop, front.span, front.lead):
            yield front(torch.from_numpy(samples)).numpy()

    def classic(self) -> "Sound":
        """The reader of the features that one would use without any training."""
        return Sound("fast", self.rate)

    def encoder(self, width: int) -> nn.Module:
        if self.raw:
            return WaveformEncoder(2 * width)
        unit = max(2, width // 9)
        return FrameEncoder(self.channels, 8 * unit, 3 * unit)

    def scaling(self, frames: Floats) -> tuple[Floats, float]:
        """What to subtract from each channel, and what to divide all by. They share one unit."""
        mean = frames.mean(0) * (not self.raw)
        return mean, max(float((frames - mean).std()), 1e-6 if self.raw else 1e-2)

    def change(self, stretches: Sequence[tuple[Recording, float, float]]) -> float:
        """How far the stretches are from steady, in dB."""
        clips = (
            np.concatenate([np.zeros(0), *audio.samples(recording, self.rate, start, stop)])
            for recording, start, stop in stretches
        )
        return change(clips, self.rate, np.random.default_rng(0))
