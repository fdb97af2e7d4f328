"""The encoder from frames (batch, time, channels) to latents (batch, time, width)."""

from torch import nn


class FrameEncoder(nn.Sequential):
    """A small network that sees each frame alone."""

    def __init__(self, channels: int, hidden: int, width: int) -> None:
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

    @classmethod
    def before(cls, width: int, channels: int) -> "FrameEncoder":
        """One whose sizes suit a context of `width`."""
        unit = max(2, width // 9)
        return cls(channels, 8 * unit, 3 * unit)
