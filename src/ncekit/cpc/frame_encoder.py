"""The encoder from frames (batch, time, channels) to latents (batch, time, width)."""

from torch import nn


class FrameEncoder(nn.Sequential):
    """A small network that encodes each frame alone, sized to suit a context of that width."""

    def __init__(self, channels: int, context_width: int) -> None:
        unit = max(2, context_width // 9)
        hidden, width = 8 * unit, 3 * unit
        super().__init__(
            nn.Linear(channels, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, width),
            nn.LayerNorm(width, elementwise_affine=False),
        )
