"""Log-mel frames of sound, in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, sparse

from ncekit.data.options import HIGHEST
from ncekit.data.recordings import Floats, Numbers


class MelBands:
    """Log power in mel bands, from 25 ms windows 10 ms apart, two windows to a frame.

    Frames of 20 ms teach more in a minute than frames of 10 ms: each step covers twice the sound,
    and the same horizon needs half the predictors.

    With `slowing`, it hears the sound as if it were played so many times slower: the windows are
    shorter and closer, and the bands are spread more evenly.
    """

    STACK = 2
    FLOOR = 1e-9  # Above the rounding noise of 16 bits, so that bit depth doesn't show.
    BOTTOM = 20.0
    PIECE = 128
    """The windows to transform at once: few enough to stay in the processor's cache."""

    def __init__(self, rate: float, band: tuple[float, float] | None, slowing: int) -> None:
        rate, most = rate / slowing, 40 if rate <= 24_000 else 64
        low, high = (x / slowing for x in band) if band else (self.BOTTOM, HIGHEST * rate)
        self.stride, length = round(rate * 0.010), round(rate * 0.025)
        self.size = 1 << (length - 1).bit_length()
        bands = min(most, self.size // 4)
        if band:
            bands = min(bands, max(2, round((high - low) * self.size / rate)))
        self.hop, self.span = self.STACK * self.stride, (self.STACK - 1) * self.stride + length
        self.lead, self.width = (self.span - self.hop) // 2, self.STACK * bands
        self.taper = (np.hanning(length + 1)[:-1] / length**0.5).astype(np.float32)
        # A sparse product is as quick as a dense one here, and starts no threads of its own.
        self.filters = sparse.csr_array(_triangles(rate, self.size, bands, low, high))

    def frames(self, samples: Floats | Numbers) -> Floats:
        windows = sliding_window_view(samples, len(self.taper))[:: self.stride]
        powers = np.empty((len(windows), self.width // self.STACK), np.float32)
        for some in (slice(n, n + self.PIECE) for n in range(0, len(windows), self.PIECE)):
            spectra = np.abs(fft.rfft(windows[some] * self.taper, self.size))
            powers[some] = (self.filters @ np.square(spectra).T).T
        return np.asarray(np.log(powers + self.FLOOR).reshape(-1, self.width), np.float32)


def _triangles(rate: float, size: int, bands: int, low: float, high: float) -> Floats:
    """Return (bands, bins): of unit sum, evenly spaced in mels, and never narrower than a bin."""
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2)
    edges = 700 * np.expm1(mels) * size / rate
    widths = np.diff(edges).clip(1)
    offsets = np.arange(size // 2 + 1)[:, None] - edges[1:-1]
    filters = (1 - np.maximum(-offsets / widths[:-1], offsets / widths[1:])).clip(0)
    return np.asarray((filters / filters.sum(0)).T, np.float32)
