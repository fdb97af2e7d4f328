"""Random changes to log-mel frames that leave what is heard the same."""

import torch
from torch import Tensor

# The most that the axis of bands is stretched, as a share.
WARP = 0.06
# In nats of power: the deviations of the gain and of three ever finer ripples over the bands.
RIPPLES = (1.0, 0.6, 0.4, 0.3)
# In nats: how far the noise lies below a window's peak, and how much it flickers.
NOISE_BELOW, FLICKER = (5.0, 15.0), 0.5


def vary_spectra(frames: Tensor, slices: int) -> Tensor:
    """Give each window another pitch, loudness, microphone and floor of noise.

    Args:
        frames: Log power, (windows, time, slices × bands).
        slices: The spectra that lie side by side in a frame.
    """
    count, place = len(frames), frames.device
    spectra = frames.reshape(count, -1, frames.shape[2] // slices)
    bands, top = torch.arange(spectra.shape[2], device=place), spectra.shape[2] - 1
    with torch.autocast(place.type, enabled=False):
        stretch, depth = torch.rand(2, count, 1, 1, device=place)
        sources = (bands * (1 + WARP * (2 * stretch - 1))).clamp(max=top)
        spectra = spectra @ (1 - (sources - bands[:, None]).abs()).relu()
        waves = (torch.arange(len(RIPPLES), device=place)[:, None] * bands * torch.pi / top).cos()
        sizes = torch.randn(count, 1, len(RIPPLES), device=place) * frames.new_tensor(RIPPLES)
        spectra = spectra + sizes @ waves
        least, most = NOISE_BELOW
        floor = spectra.amax((1, 2), keepdim=True) - least - (most - least) * depth
        noise = floor + FLICKER * torch.randn_like(spectra)
        return torch.logaddexp(spectra, noise).view_as(frames)
