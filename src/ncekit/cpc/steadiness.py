"""Checking that the input changes over time, and isn't hum or noise with nothing to learn."""

from collections.abc import Iterable

import numpy as np
from numpy import fft

from ncekit.evaluation.intervals import Array
from ncekit.outputs.verdict import Check

WINDOW_SECONDS, BANDS, RANGE_DB = 0.08, 16, 50
SPARE, MIN_CHANGE_DB = 1.5, 1.0
MIN_SAMPLES, ORDER, MAX_CHANNELS = 48, 8, 16
STEADY = Check(
    "change",
    "doubt",
    "The held-out input is steady, like hum or noise, so nothing in it unfolds over time.",
    "Check that the recordings hold the events that you expect. If only steady differences "
    "between files matter, ncekit probe shows if classic features will do.",
)


def check_sound(
    clips: Iterable[Array], rate: int, band: tuple[float, float] | None = None
) -> Check:
    """Check that sound changes more than steady sound would, within `band` if there is one."""
    if band:
        clips = (_band_pass(clip, rate, *band) for clip in clips if len(clip))
    if (decibels := change(clips, rate, np.random.default_rng(0))) < MIN_CHANGE_DB:
        return STEADY
    return Check("change", "pass", f"The input swings {decibels:.1f} dB more than steady sound.")


def check_series(clips: Iterable[Array]) -> Check:
    """Check that a series isn't steady noise, which has no rhythm and is Gaussian once whitened."""
    traits = [
        [_kurtosis_and_line(x) for x in clip.T[:: 1 + clip.shape[1] // MAX_CHANNELS].astype(float)]
        for clip in clips
        if len(clip) >= MIN_SAMPLES
    ]
    if not traits:
        return Check("change", "pass", "The series are too short to be told from steady noise.")
    shape, rhythm = np.moveaxis(np.array(traits), 2, 0)
    if (np.abs(shape.sum(0)) / len(shape) ** 0.5).max() < 5 and rhythm.mean(0).max() < 0.3:
        return STEADY
    return Check("change", "pass", "The input has rhythms or events, which steady noise lacks.")


def _band_pass(clip: Array, rate: int, low: float, high: float) -> Array:
    hertz = fft.rfftfreq(len(clip), 1 / rate)
    return fft.irfft(fft.rfft(clip) * ((hertz >= low) & (hertz <= high)), len(clip))


def _kurtosis_and_line(x: Array) -> tuple[float, bool]:
    """Return the kurtosis of a linear predictor's errors as a z-score, and if there is a tone."""
    spans = np.lib.stride_tricks.sliding_window_view(x - x.mean(), min(ORDER, len(x) // 24) + 1)
    known = np.column_stack([spans[:, :-1], np.ones(len(spans))])
    errors = spans[:, -1] - known @ np.linalg.lstsq(known, spans[:, -1])[0]
    if not x.std() or not errors.std():
        return 0.0, False
    count = len(errors)
    excess = np.mean(errors**4) / errors.var() ** 2 - 3 * (count - 1) / (count + 1)
    power = np.abs(fft.rfft(np.diff(x) * np.hanning(len(x) - 1))) ** 2
    around = np.lib.stride_tricks.sliding_window_view(np.pad(power, 12, "reflect"), 25)
    sides = np.maximum(np.median(around[:, :11], 1), np.median(around[:, -11:], 1))
    return float(excess / (24 / count) ** 0.5), bool((power > 20 * sides).any())


def change(clips: Iterable[Array], rate: int, rng: np.random.Generator) -> float:
    """Measure how many dB the liveliest band rises, beyond a generous allowance for steady sound.

    Each clip is compared with a surrogate of the same spectrum and random phases, which is steady
    by construction. Hum and coloured noise are like their surrogates, and give about 0. Hum has to
    be caught here: its beat against the frame rate is perfectly predictable, and means nothing.
    """
    excess, weights = [], []
    size = round(WINDOW_SECONDS * rate)
    for clip in clips:
        if len(clip) < 1.5 * size:
            continue
        spectrum = fft.rfft(clip - clip.mean())
        surrogate = fft.irfft(spectrum * np.exp(2j * np.pi * rng.random(len(spectrum))), len(clip))
        excess.append(_rises(clip - clip.mean(), size) - SPARE * _rises(surrogate, size))
        weights.append(len(clip))
    if not excess:
        return 0.0
    return float(np.sqrt(np.average(np.clip(excess, 0, None) ** 2, 0, weights).max()))


def _rises(clip: Array, size: int) -> Array:
    """Return each band's rise above its mean level in dB. A fourth power lets a rare call count."""
    windows = np.lib.stride_tricks.sliding_window_view(clip, size)[:: size // 4]
    power = np.abs(fft.rfft(windows * np.hanning(size))) ** 2
    # Bands that widen with frequency, from 100 Hz, and each have bins enough to be steady.
    edges = np.linspace(8**0.5, power.shape[1] ** 0.5, BANDS + 1)[:-1] ** 2
    bands = np.add.reduceat(power, np.concatenate([[0], edges[1:]]).astype(int), axis=1)
    floor = bands.mean(0).max() * 10 ** (-RANGE_DB / 10) + 1e-20
    levels = 10 * np.log10(bands + floor)
    return np.asarray(np.mean((levels - levels.mean(0)).clip(0) ** 4, axis=0) ** 0.25)
