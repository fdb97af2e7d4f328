"""Pictures and sounds in the form in which a page holds them."""

import io
import math
from base64 import b64encode
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

DECIBELS, MAX_AUDIBLE, SLOWING = 60, 24_000, 10
RUMBLE = 16
WINDOWS = 40
"""About so many of a spectrogram's windows fit side by side in it."""


def spectrogram(
    samples: NDArray[Any],
    rate: int,
    band: tuple[float, float],
    width: int,
    height: int,
    longest: int = 2048,
) -> Image.Image:
    """Draw mono samples within a band in Hz, from windows of up to `longest` samples."""
    from matplotlib import colormaps
    from scipy.fft import rfft

    size = int(np.clip(2 ** round(math.log2(1 + len(samples) / WINDOWS)), 64, longest))
    padded, starts = np.pad(samples, size // 2), np.linspace(0, len(samples), width).astype(int)
    windows = padded[starts[:, None] + np.arange(size)] * np.hanning(size).astype(np.float32)
    length = max(2 * size, 4 * height)
    bins = np.rint(np.linspace(band[1], band[0], height) * length / rate).astype(int)
    levels = 20 * np.log10(np.abs(rfft(windows, length).T[bins.clip(max=length // 2)]) + 1e-6)
    # Wind and traffic are often far louder than a call, so the lowest rows don't set the scale.
    top = max(levels[: height - height // RUMBLE].max(), -DECIBELS)
    span = np.clip(top - np.quantile(levels[::2, ::2], 0.2), DECIBELS / 2, DECIBELS)
    image = Image.fromarray((255 * ((levels - top) / span + 1).clip(0, 1)).astype(np.uint8))
    image.putpalette(colormaps["magma"](np.arange(256), bytes=True)[:, :3].tobytes())
    return image.convert("RGB")


def slowing_for(band: tuple[float, float]) -> int:
    """Say how many times slower to play a band, so that any ultrasound in it can be heard."""
    return SLOWING if band[1] > MAX_AUDIBLE else 1


def audible(samples: NDArray[Any], rate: float, played_rate: int) -> NDArray[Any]:
    """Resample, and bring to one loudness."""
    import soxr

    played = samples if rate == played_rate else soxr.resample(samples, rate, played_rate)
    return np.asarray(played * 0.7 / np.abs(played).max(initial=0.01))


def jpeg(image: Image.Image, quality: int = 85) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return data_url("image/jpeg", file)


def data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{b64encode(file.getvalue()).decode()}"
