"""From signs to evidence, by how they varied on normal data that they weren't fitted to."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from ncekit.data.recordings import Floats, Numbers
from ncekit.monitoring.signs import Sign

ONE_SIDED = ("shape", "prediction", "context")
BLOCKS, RECURRING = 32, 0.8
"""A peak that shows in a fifth of the blocks of normal data is usual."""
MAX_FREEDOM, FREEDOM_A_DRAW, CORRELATED_TICKS = 30, 2, 8192
LEEWAY = 1.0
"""The deviations of a quicker mean by which a slower one may exceed it."""
BEYOND, RANGE_DRAWS = 5.0, 200
"""How much more a distance counts from a deviation past all that was seen in so many draws."""
SUDDEN, SUDDEN_WEIGHT = 10.0, 0.1
"""The nats from which one sign counts by itself, and how much."""


def weight_of(sign: Sign) -> float:
    """A slow sign counts more, as it has fewer chances to stray."""
    return float((sign.span / (4 if sign.kind == "shape" else 1)) ** 0.5)


@dataclass(frozen=True)
class Spreads:
    """Each sign of each channel follows Student's t. All are (signs, channels).

    A sign that wanders slowly was seen in few independent states, and so gets heavy tails. That
    keeps a drifting temperature from drowning the other channels.
    """

    floors: Numbers
    """Distances are compared as logarithms, after adding these."""
    centres: Numbers
    scales: Numbers
    draws: Numbers
    """How many independent ones the normal data was worth."""
    lows: Numbers
    highs: Numbers
    """The farthest that each went from its centre."""

    @classmethod
    def fit(cls, values: Floats, signs: list[Sign]) -> Self:
        """`values` are (ticks, signs, channels), held out, in order, and NaN where unknown."""
        fitted = np.zeros((6, *values.shape[1:]))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for number, sign in enumerate(signs):
                fitted[:, number] = _fit_sign(values[:, number].astype(float), sign)
        return cls(*fitted)

    def evidence(self, values: Floats, signs: list[Sign]) -> Numbers:
        """Weigh the signs, as (ticks, signs, channels). An unknown one gives none."""
        found, bound = np.empty(values.shape), np.inf
        for number, sign in enumerate(signs):
            floor, centre, scale, draws, low, high = (x[number] for x in vars(self).values())
            value = _compressed(values[:, number], sign, floor) - centre
            distance = np.fmax(value if sign.kind in ONE_SIDED else np.abs(value), 0)
            # Once the quicker mean is back to normal, a slow one only remembers what is over.
            if number and signs[number - 1].kind == sign.kind != "shape":
                distance = np.minimum(distance, bound)
            bound = distance + LEEWAY * scale
            beyond = np.fmax((distance - np.where(value > 0, high, -low)) / scale - 1, 0)
            distance = distance / scale + BEYOND * (draws >= RANGE_DRAWS) * beyond
            freedom = np.clip(FREEDOM_A_DRAW * draws, 1, MAX_FREEDOM)
            nats = (freedom + 1) / 2 * np.log1p(np.square(distance) / freedom)
            found[:, number] = weight_of(sign) / 100 * nats + SUDDEN_WEIGHT * (nats - SUDDEN).clip(
                0
            )
        return found


def _compressed(values: Floats | Numbers, sign: Sign, floors: Numbers) -> Numbers:
    return np.asarray(np.log(values + floors) if sign.kind == "shape" else values)


def _fit_sign(values: Numbers, sign: Sign) -> Numbers:
    floors = 0.3 * np.nan_to_num(np.nanmedian(values, 0)) + 1e-3
    values, is_one_sided = _compressed(values, sign, floors), sign.kind in ONE_SIDED
    is_centred = is_one_sided or sign.kind == "noise"
    centres = np.nan_to_num(np.nanmedian(values, 0)) * is_centred
    sizes, draws = np.abs(values - centres), _independent_draws(values)
    blocks = np.array_split(values - centres if is_one_sided else sizes, min(BLOCKS, len(values)))
    peaks = np.nanquantile([np.nanmax(block, 0) for block in blocks], RECURRING, 0)
    expected = -ndtri((1 - RECURRING ** (0.5 / np.maximum(draws / BLOCKS, 1))) / 2)
    scales = np.fmax(np.nanquantile(sizes, 0.9, 0) / ndtri(0.95), peaks / expected)
    scales = np.where(np.isnan(scales), np.inf, np.maximum(scales, 1e-3))
    extremes = (np.nan_to_num(x(values, 0) - centres) for x in (np.nanmin, np.nanmax))
    return np.stack([floors, centres, scales, draws, *extremes])


def _independent_draws(values: Numbers) -> Numbers:
    """Count what each column is worth, by its autocorrelation up to its first zero."""
    some = values[:CORRELATED_TICKS]
    power = np.abs(np.fft.rfft(np.nan_to_num(some - np.nanmean(some, 0)), 2 * len(some), 0)) ** 2
    sums = np.fft.irfft(power, 2 * len(some), 0)[: len(some)]
    memory = 2 * (sums * np.cumprod(sums > 0, 0)).sum(0) / (sums[0] + 1e-300) - 1
    return np.asarray((~np.isnan(values)).sum(0) / np.maximum(memory, 1))
