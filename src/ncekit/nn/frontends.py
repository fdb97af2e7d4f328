"""Fixed maps from samples to frames. They learn nothing."""

import math

import torch
from torch import Tensor, nn


class Frontend(nn.Module):
    """Maps (samples,) to (frames, width): one frame of `span` samples every `hop`.

    The caller puts `lead` zeros before a recording, so that what the model sees for frame t is
    centred on sample (t + ½) × hop.
    """

    hop: int
    span: int
    lead: int
    width: int


class LogMel(Frontend):
    """Log power in mel bands, from 25 ms windows 10 ms apart, two windows to a frame.

    Frames of 20 ms teach more in a minute than frames of 10 ms: each step covers twice the sound,
    and the same horizon needs half the predictors.
    """

    STACK = 2
    FLOOR = 1e-9  # Above the rounding noise of 16 bits, so that bit depth doesn't show.
    TOP = 0.46  # Of the rate. Above this, resamplers and codecs differ.

    taper: Tensor
    filters: Tensor

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.stride, length = round(rate * 0.010), round(rate * 0.025)
        self.size = 1 << (length - 1).bit_length()
        bands = min(40 if rate <= 24_000 else 64, self.size // 4)
        self.hop, self.span = self.STACK * self.stride, (self.STACK - 1) * self.stride + length
        self.lead, self.width = (self.span - self.hop) // 2, self.STACK * bands
        filters = _mel_filters(rate, self.size, bands, self.TOP * rate)
        self.register_buffer("taper", torch.hann_window(length) / length**0.5, persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        windows = samples.unfold(0, len(self.taper), self.stride) * self.taper
        parts = torch.view_as_real(torch.fft.rfft(windows, self.size)).flatten(1).square_()
        # Each filter weight stands twice, for a bin's real and imaginary parts.
        return (parts @ self.filters).add_(self.FLOOR).log_().reshape(-1, self.width)


class Waveform(Frontend):
    """The samples themselves, cut into frames, for an encoder that looks `history` samples back."""

    def __init__(self, hop: int, history: int) -> None:
        super().__init__()
        self.hop = self.span = self.width = hop
        self.lead = -(history // 2)

    def forward(self, samples: Tensor) -> Tensor:
        return samples.reshape(-1, self.hop)


def _mel_filters(rate: int, size: int, bands: int, top: float) -> Tensor:
    """Triangles of unit sum, evenly spaced in mels, and never narrower than a bin."""
    mels = torch.linspace(math.log1p(20 / 700), math.log1p(top / 700), bands + 2)
    edges = 700 * mels.expm1() * size / rate
    widths = edges.diff().clamp(min=1)
    offsets = torch.arange(size // 2 + 1)[:, None] - edges[1:-1]
    filters = (1 - torch.maximum(-offsets / widths[:-1], offsets / widths[1:])).relu()
    return (filters / filters.sum(0)).repeat_interleave(2, 0)
