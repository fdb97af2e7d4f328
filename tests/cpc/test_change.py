import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from scipy.signal import resample

import ncekit
from ncekit.cpc.change import is_stretched_noise

ROWS = 8000
FILLS = {
    "held": lambda values, times: values[times.astype(int)],
    "linear": lambda values, times: np.interp(times, np.arange(len(values)), values),
    "spline": lambda values, times: CubicSpline(np.arange(len(values)), values)(times),
    "resampled": lambda values, times: resample(values[: int(times[-1])], len(times)),
    "zeros": lambda values, times: values[times.astype(int)] * np.diff(times // 1, prepend=0),
}
NOISES = {
    "Gaussian": lambda rng: rng.normal(size=ROWS),
    "uniform": lambda rng: rng.uniform(-1, 1, ROWS),
    "Laplace": lambda rng: rng.laplace(size=ROWS),
}


def stretched(values, fill, factor, rng):
    return FILLS[fill](values, np.arange(ROWS) / factor + rng.random()).round(4)


def cycle(rng):
    phase = np.cumsum(0.25 + 0.02 * rng.normal(size=ROWS))
    return np.sin(phase) + 0.5 * np.sin(2 * phase) + 0.05 * rng.normal(size=ROWS)


def chaos(rng):
    """Its values are uncorrelated, and yet each follows from the one before."""
    values = [rng.uniform(0.1, 0.9)]
    for _ in range(ROWS):
        values.append(3.99 * values[-1] * (1 - values[-1]))
    return np.array(values)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("factor", [2.5, 8, 37.3])
def test_stretched_noise_is_found_at_any_factor_and_phase(fill, factor):
    rng = np.random.default_rng(0)
    slow = [stretched(draw(rng), fill, factor, rng) for draw in NOISES.values()]
    assert is_stretched_noise([np.stack([*slow, np.ones(ROWS), rng.random(ROWS)], 1)])


@pytest.mark.parametrize("fill", ["held", "linear"])
def test_stretched_walks_and_coins_are_noise(fill):
    rng = np.random.default_rng(0)
    for values in (rng.normal(size=ROWS).cumsum(), rng.integers(2, size=ROWS)):
        assert is_stretched_noise([FILLS[fill](values, np.arange(ROWS) / 8)[:, None]])


def test_interpolated_coins_are_noise_though_most_lie_in_line_with_their_neighbours():
    coins = [np.random.default_rng(seed).integers(2, size=ROWS) for seed in range(10)]
    found = [is_stretched_noise([FILLS["linear"](x, np.arange(ROWS) / 3)[:, None]]) for x in coins]
    assert sum(found) >= 8


def test_a_walk_that_is_held_for_only_two_rows_is_noise():
    walk = np.random.default_rng(0).normal(size=ROWS // 2).cumsum()
    assert is_stretched_noise([walk.repeat(2)[:, None]])


def test_resampled_noise_is_found_in_recordings_of_different_levels():
    rng = np.random.default_rng(0)
    clips = np.split(stretched(rng.normal(size=ROWS), "resampled", 4, rng)[:, None], 8)
    assert is_stretched_noise([clip + 3 * number for number, clip in enumerate(clips)])


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("make", [cycle, chaos])
def test_one_slow_sensor_with_structure_is_enough(fill, make):
    rng = np.random.default_rng(0)
    channels = [stretched(x, fill, 8, rng) for x in (rng.normal(size=ROWS), make(rng))]
    assert not is_stretched_noise([np.stack(channels, 1)])


def test_rare_events_are_not_noise():
    rng = np.random.default_rng(0)
    pulses = np.convolve(rng.random(ROWS) < 0.003, np.hanning(30)) + rng.normal(0, 0.01, ROWS + 29)
    assert not is_stretched_noise([pulses[:, None]])


@pytest.mark.usefixtures("hasty", "no_monitor")
def test_the_verdict_names_noise_that_a_high_rate_interpolated():
    log = pd.DataFrame({"time": np.arange(2000.0), "x": np.random.default_rng(0).normal(size=2000)})
    verdict = ncekit.CPC(kind="series", rate=8, steps=5, width=32).fit(log).verdict_
    assert "interpolated" in next(x.finding for x in verdict.checks if x.name == "change")
