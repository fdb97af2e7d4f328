"""Fixed maps from samples to frames. They learn nothing."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ncekit.data.recordings import Floats, Numbers
from ncekit.data.sound.mel import MelBands


class Frontend(nn.Module):
    """Maps (samples, *shape) to (frames, width): one frame of `span` samples every `hop`.

    The caller puts `lead` samples before a recording, by NumPy's `padding` mode. For sound, what
    the model sees for frame t is then centred on sample (t + ½) × hop.
    """

    hop: int
    span: int
    lead: int
    width: int
    shape: tuple[int, ...] = ()
    padding = "constant"

    def frames(self, samples: Floats | Numbers) -> Floats:
        """Apply it to an array."""
        frames: Floats = self(torch.from_numpy(samples)).numpy()
        return frames

    def trial(self, count: int) -> Tensor:
        """So many samples of noise that swells and fades, at a plausible level."""
        noise = torch.randn(*self.shape, count, generator=torch.Generator().manual_seed(0))
        return (0.1 * noise * torch.linspace(0, 20, count).sin()).t().contiguous()

    def vary(self, frames: Tensor, background: Tensor) -> Tensor:
        """Change (crops, frames, width) at random, in ways that keep their labels."""
        return frames


class LogMel(Frontend):
    """Mel bands as a front end. They are computed in NumPy, and `tracing` has a form for ONNX."""

    STACK = MelBands.STACK
    # For `vary`: deviations of the pitch in bands, and of the log power's level, tilt and bends.
    SHIFT, GAINS = 2.0, (1.0, 0.5, 0.3, 0.3)

    def __init__(self, mel: MelBands) -> None:
        super().__init__()
        self.mel = mel
        self.hop, self.span, self.lead, self.width = mel.hop, mel.span, mel.lead, mel.width

    def forward(self, samples: Tensor) -> Tensor:
        return torch.from_numpy(self.mel.frames(samples.numpy()))

    def vary(self, frames: Tensor, background: Tensor) -> Tensor:
        """Shift the pitch, sink some crops into the background, and change the bands' gains."""
        count, bands = len(frames), torch.arange(self.width // self.STACK)
        taken = (bands + self.SHIFT * torch.randn(count, 1, 1)).clamp(0, len(bands) - 1)
        shifting = (1 - (taken - bands[:, None]).abs()).relu()
        windows = frames.reshape(count, -1, len(bands)) @ shifting
        sunk, shares = torch.randperm(count)[: len(background)], torch.rand(len(background), 1, 1)
        noise = background.reshape(windows[sunk].shape) + (0.9 * shares).log()
        windows[sunk] = torch.logaddexp(windows[sunk] + (-0.9 * shares).log1p(), noise)
        waves = torch.cos(torch.arange(4)[:, None] * torch.linspace(0, math.pi, len(bands)))
        gains = (torch.randn(count, 1, 4) * torch.tensor(self.GAINS)) @ waves
        return (windows + gains).reshape(frames.shape)


class Waveform(Frontend):
    """The samples themselves, cut into frames, for an encoder that looks `HISTORY` samples back."""

    HISTORY = 305
    hop = 160

    def __init__(self, hop: int = hop, history: int = HISTORY) -> None:
        super().__init__()
        self.hop = self.span = self.width = hop
        self.lead = -(history // 2)

    def forward(self, samples: Tensor) -> Tensor:
        return samples.reshape(-1, self.hop)


class Changes(Frontend):
    """For each channel of a series: its level, its steps and their size."""

    KNEE, FLOOR, MOST = 4.0, 1e-4, 1e6
    padding = "edge"

    centres: Tensor
    scales: Tensor
    steps: Tensor

    def __init__(
        self,
        hop: int,
        span: int,
        centres: Sequence[float],
        scales: Sequence[float],
        steps: Sequence[float],
    ) -> None:
        super().__init__()
        self.hop, self.span, self.lead, self.shape = hop, span, span - hop, (len(centres),)
        self.width = len(centres) * (span + 1)
        for name, values in (("centres", centres), ("scales", scales)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64), persistent=False)
        self.register_buffer("steps", torch.tensor(steps).float()[:, None], persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        spans = self.standardise(samples).unfold(0, self.span, self.hop)
        steps = (spans[..., 1:] - spans[..., :-1]) / self.steps
        level = (spans.mean(2, keepdim=True) / self.KNEE).asinh() * self.KNEE
        size = (steps.square().mean(2, keepdim=True) + self.FLOOR).log()
        return torch.cat([level, steps.asinh(), size], 2).flatten(1)

    def standardise(self, samples: Tensor) -> Tensor:
        """A channel with no values stands at its centre."""
        standard = ((samples - self.centres) / self.scales).float()
        return torch.where(standard.isnan(), 0, standard).clamp(-self.MOST, self.MOST)

    def standardised(self, samples: Floats | Numbers) -> Floats:
        return self.standardise(torch.from_numpy(samples)).numpy()

    def trial(self, count: int) -> Tensor:
        return (super().trial(count) * 10 * self.scales + self.centres).float()


class SampleSteps(Changes):
    """For each sample of a series: each channel's value, and then the size of its last step."""

    def __init__(self, centres: Sequence[float], scales: Sequence[float]) -> None:
        super().__init__(1, 2, centres, scales, [])
        self.width = 2 * len(centres)

    def forward(self, samples: Tensor) -> Tensor:
        standard = self.standardise(samples)
        return torch.cat([standard[1:], standard.diff(dim=0).abs()], 1)


class Spans(Changes):
    """For each frame of a series: all the samples of its span."""

    def __init__(
        self, hop: int, span: int, centres: Sequence[float], scales: Sequence[float]
    ) -> None:
        super().__init__(hop, span, centres, scales, [])
        self.width = span * len(centres)

    def forward(self, samples: Tensor) -> Tensor:
        return self.standardise(samples).unfold(0, self.span, self.hop).transpose(1, 2).flatten(1)
