"""Copies of a sound: cut, padded, louder, resampled, encoded again, or with a little noise.

The keys are pairs and triples of peaks in the spectrogram (after Wang, 2003). The check compares
waveforms.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ncekit.data.copies import Copies, Keys, Link, candidates, join, scramble
from ncekit.data.recordings import Floats, Recording
from ncekit.data.sound import decoding
from ncekit.errors import InputError

RATE, SPAN, HOP, BLOCK_SECONDS = 8000, 256, 64, 30
WINDOW = np.hanning(SPAN).astype(np.float32)
# A peak is the largest within so many frames and bins, and is paired within so many more.
PEAK_FRAMES, PEAK_BINS, ZONE_FRAMES, ZONE_BINS, ZONE_PEAKS = 3, 3, 15, 31, 32
FULL_SECONDS, MIN_SHARE = 2, 1 / 16
"""A longer sound keeps a share of its keys."""
MIN_VOTES, MIN_OVERLAP, CHECKED_SAMPLES = 4, 0.2, 1 << 16
SILENT, PROMINENT = 1e-6, 10
"""Against the mean power."""
MIN_AGREEMENT = 0.25
ROUNDING, CODING = 1e-3, 0.15
"""The share of the power in which exact and inexact copies may differ."""


@dataclass(frozen=True)
class SoundSketch:
    recording: Recording
    rate: int
    digest: bytes | None
    """None for silence, which is no copy of other silence, and if only a part was read."""
    keys: Keys
    frames: NDArray[np.int32]


def sketch(recording: Recording, rate: int, most: float) -> SoundSketch:
    """Make keys for up to `most` seconds of sound, at the rate that suits a model of `rate`."""
    rate = min(rate, RATE) if rate <= 12 * RATE else rate // 8
    keys, frames = [np.zeros(0, np.uint32)], [np.zeros(0, np.int32)]
    digest, seconds = hashlib.sha256(repr(recording.seconds).encode()), recording.seconds
    share = np.clip(FULL_SECONDS * RATE / (seconds * rate), MIN_SHARE, 1)
    step, last, heard = BLOCK_SECONDS * RATE // HOP, seconds * rate / HOP, 0.0
    with suppress(InputError):  # Whatever goes on to use the file reports it.
        for first in np.arange(0, last, step):
            samples = _read(recording, rate, first * HOP, min(first + step, last) * HOP)
            found, places = _landmarks(np.abs(_spectrogram(samples, HOP)))
            kept = found <= share * 2**32
            keys.append(found[kept])
            frames.append((places[kept] + first).astype(np.int32))
            digest.update(samples.tobytes())
            if (heard := heard + np.count_nonzero(samples) / rate) >= most:
                break
    content = digest.digest() if 0 < heard < most else None
    return SoundSketch(recording, rate, content, np.concatenate(keys), np.concatenate(frames))


def find(sketches: Sequence[SoundSketch]) -> Copies:
    """Group the sounds that share a waveform for a fifth or more of the shorter one."""

    def check(first: int, second: int, *frames: int) -> Link | None:
        a, b = sketches[first], sketches[second]
        with suppress(InputError):
            if found := _compare(a.recording, b.recording, a.rate, *(HOP * x for x in frames)):
                return Link(first, second, *found)
        return None

    pairs = candidates([x.keys for x in sketches], [x.frames for x in sketches], MIN_VOTES)
    return join([x.digest for x in sketches], pairs, check)


def _read(recording: Recording, rate: int, first: float, stop: float) -> Floats:
    blocks = decoding.samples(recording, rate, first / rate, stop / rate)
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def _spectrogram(samples: Floats, hop: int) -> Any:
    """Return (frames, bins), without the lowest bins, which a constant offset fills."""
    if len(samples) < SPAN:
        samples = np.zeros(SPAN, np.float32)
    return fft.rfft(sliding_window_view(samples, SPAN)[::hop] * WINDOW)[:, 2:]


def _running_max(values: Floats, reach: int) -> Floats:
    most = values.copy()
    for step in range(1, reach + 1):
        np.maximum(most[step:], values[:-step], out=most[step:])
        np.maximum(most[:-step], values[step:], out=most[:-step])
    return most


def _landmarks(sizes: Floats) -> tuple[Keys, NDArray[Any]]:
    """Hash each peak with one or two of the three highest that follow it, and give its frame."""
    highest = _running_max(_running_max(sizes, PEAK_FRAMES).T, PEAK_BINS).T
    frames, bins = np.nonzero((sizes == highest) & (sizes > SILENT**0.5 * sizes.mean()))
    frames, bins, heights = frames.astype(np.int32), bins.astype(np.int32), sizes[frames, bins]
    later = np.arange(len(frames))[:, None] + np.arange(1, ZONE_PEAKS + 1)
    later = np.minimum(later, len(frames) - 1)
    wait, rise = frames[later] - frames[:, None], bins[later] - bins[:, None]
    scores = heights[later] * ((wait > 0) & (wait <= ZONE_FRAMES) & (np.abs(rise) <= ZONE_BINS))
    rows, steps, exist = np.arange(len(frames)), [], []
    for _ in range(3):
        best = scores.argmax(1)
        steps.append(wait[rows, best] << 6 | rise[rows, best] + ZONE_BINS)
        exist.append(scores[rows, best] > 0)
        scores[rows, best] = 0
    # Pairs survive more noise, and triples stay rare in a large collection.
    one, other = np.array(steps)[[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]]
    codes = bins << 20 | np.minimum(one, other) << 10 | np.maximum(one, other)
    real = np.array(exist)[[0, 1, 2, 1, 2, 2]]
    return scramble(codes[real]), np.broadcast_to(frames, real.shape)[real]


def _compare(
    a: Recording, b: Recording, rate: int, at_a: int, at_b: int
) -> tuple[bool, float] | None:
    """If they are copies with these samples about together, say whether exact, and the shift."""
    shift = (at_a - at_b) / rate
    start, stop = max(0, shift), min(a.seconds, b.seconds + shift)
    if stop - start < MIN_OVERLAP * min(a.seconds, b.seconds):
        return None
    # Calls may lie above what the keys hear.
    full = int(min(a.rate, b.rate, 6 * rate))
    edges = np.linspace(start, stop, 2 + int((stop - start) * rate / CHECKED_SAMPLES)) * full
    spans = sorted(pairwise(edges), key=lambda x: abs(sum(x) / 2 - at_a * full / rate))
    lag, is_exact, level = None, True, 0.0
    for first, last in spans:
        x = _read(a, full, first := round(first), last)
        begun = round(first - shift * full)
        y = _read(b, full, max(0, begun), begun + len(x))
        if not (x.any() and y.any()):
            continue
        x, y, found = _align(x, y, round(2 * HOP * full / rate), lag)
        left, right = _spectrogram(x, SPAN // 2), _spectrogram(y, SPAN // 2)
        powers = np.abs([left, right]) ** 2
        totals = powers.sum(2)
        # Silence in one alone is padding.
        heard = (totals > SILENT * totals.mean(1, keepdims=True)).all(0)
        if not heard.any():
            continue
        left, right, powers = left[heard], right[heard], powers[:, heard]
        gain = np.vdot(right, left).real / powers[1].sum()
        if lag is None and _agreement(left, right * gain, rate / full) < MIN_AGREEMENT:
            return None
        lag, level = found, max(level, powers[0].mean())
        power, residue = (
            np.maximum(powers[0], gain**2 * powers[1]),
            np.abs(left - gain * right) ** 2,
        )
        prominent = power > PROMINENT * level
        if residue[prominent].sum() > CODING * (power[prominent].sum() + 100 * PROMINENT * level):
            return None
        is_exact &= bool((residue.mean(1) <= ROUNDING * (power.mean(1) + level)).all())
    return None if lag is None else (is_exact, shift + lag / full)


def _align(x: Floats, y: Floats, reach: int, lag: float | None) -> tuple[Floats, Floats, float]:
    """Delay y by `lag` samples, or else by what fits best within `reach`, and cut both to match."""
    from scipy.fft import next_fast_len

    size = next_fast_len(max(len(x), len(y)) + reach, real=True)
    spectrum = fft.rfft(y, size)
    if lag is None:
        cross = fft.rfft(x, size) * spectrum.conj()
        # Whitening keeps a steady tone from matching at every period.
        fits = np.roll(fft.irfft(cross / (np.abs(cross) + 1e-30) ** 0.9, 4 * size), 4 * reach)
        lag = float(np.abs(fits[: 8 * reach]).argmax() / 4 - reach)
    turns = np.arange(len(spectrum)) * (-2j * np.pi * lag / size)
    moved = fft.irfft(spectrum * np.exp(turns).astype(np.complex64), size)
    both = slice(max(0, int(lag) + 1), max(0, min(len(x), len(y) + int(lag) - 1)))
    return x[both], moved[both].astype(np.float32, copy=False), lag


def _agreement(left: Any, right: Any, band: float) -> float:
    """Return the mean cosine between phases in this share of the bins, less what luck can give.

    Each cell counts alike, so that a shared hum over independent hiss counts for little.
    """
    left, right = (x[:, : max(1, round(band * x.shape[1]))] for x in (left, right))
    cross = left * right.conj()
    sizes = np.abs(cross)
    cosines = cross.real / (sizes + SILENT * sizes.mean() + 1e-30)
    return float(cosines.mean() - 6 / np.sqrt(cosines.size))
