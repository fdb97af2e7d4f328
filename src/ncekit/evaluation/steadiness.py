"""Whether sound changes over time, or is hum and noise with nothing to learn from."""

from collections.abc import Iterable

import numpy as np
from numpy import fft

from ncekit.evaluation.intervals import Array

WINDOW_SECONDS, BANDS, RANGE_DB = 0.08, 16, 50
SPARE = 1.5


def change(clips: Iterable[Array], rate: int, rng: np.random.Generator) -> float:
    """How many dB the liveliest band rises, beyond what steady sound would with room to spare.

    Each clip is compared with a twin of the same spectrum and random phases, which is steady by
    construction. Hum and coloured noise are like their twins, and give about 0. Hum has to be
    caught here: its beat against the frame rate is perfectly predictable, and means nothing.
    """
    excess, weights = [], []
    size = round(WINDOW_SECONDS * rate)
    for clip in clips:
        if len(clip) < 1.5 * size:
            continue
        spectrum = fft.rfft(clip - clip.mean())
        twin = fft.irfft(spectrum * np.exp(2j * np.pi * rng.random(len(spectrum))), len(clip))
        excess.append(_rises(clip - clip.mean(), size) - SPARE * _rises(twin, size))
        weights.append(len(clip))
    if not excess:
        return 0.0
    return float(np.sqrt(np.average(np.clip(excess, 0, None) ** 2, 0, weights).max()))


def _rises(clip: Array, size: int) -> Array:
    """Of each band above its mean level, in dB. A fourth power lets a rare call count."""
    windows = np.lib.stride_tricks.sliding_window_view(clip, size)[:: size // 4]
    power = np.abs(fft.rfft(windows * np.hanning(size))) ** 2
    # Bands that widen with frequency, from 100 Hz, and each have bins enough to be steady.
    edges = np.linspace(8**0.5, power.shape[1] ** 0.5, BANDS + 1)[:-1] ** 2
    bands = np.add.reduceat(power, np.concatenate([[0], edges[1:]]).astype(int), axis=1)
    floor = bands.mean(0).max() * 10 ** (-RANGE_DB / 10) + 1e-20
    levels = 10 * np.log10(bands + floor)
    return np.asarray(np.mean((levels - levels.mean(0)).clip(0) ** 4, axis=0) ** 0.25)
