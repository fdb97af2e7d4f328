"""Taking out of a series what its own past predicts (Haugh, 1976)."""

import numpy as np
from scipy import fft

from ncekit.data.recordings import Numbers

# In standard errors: chance almost never gives so high an autocorrelation.
PEAK = 5.5
MAX_LAGS, MAX_CYCLES, SIZE_ROWS = 32, 4, 50


def autocorrelation(series: Numbers) -> Numbers:
    """Return that of a centred series, at every lag from 0."""
    size = fft.next_fast_len(2 * len(series))
    sums = fft.irfft(np.abs(fft.rfft(series, size)) ** 2, size)[: len(series)]
    return np.asarray(sums / max(sums[0], 1e-300))


def prediction_errors(series: Numbers, drivers: list[Numbers], span: int) -> Numbers:
    """Regress means over `span` rows on time, their recent and older values, and the drivers.

    The first few have no past, and are left out. All errors are 0 if the prediction is exact.
    """
    count = len(series) // span
    series, *drivers = (x[: count * span].reshape(count, span).mean(1) for x in (series, *drivers))
    lags = int(np.clip(count // 20, 2, MAX_LAGS))
    rows, sums = np.arange(lags, count), np.append(0, series.cumsum())
    starts = [(rows - 2**n * lags).clip(0) for n in range(1, int(np.log2(count / lags)))]
    known = [rows, *(series[rows - lag] for lag in range(1, lags + 1))]
    known += [np.cos(np.pi * n * rows / count) for n in range(1, lags // 4)]
    known += [(sums[rows] - sums[start]) / (rows - start) for start in starts]
    known += [driver[rows - lag] for driver in drivers for lag in range(3)]
    design, target = np.column_stack(known), series[rows] - series[rows].mean()
    design = (design - design.mean(0)) / (design.std(0) + 1e-300)
    errors = target - design @ np.linalg.lstsq(design, target, 1e-10)[0]
    return np.asarray(errors * (errors.std() > 1e-7 * target.std()))


def over_recent_size(errors: Numbers) -> Numbers:
    """Divide by the mean size of the errors nearby, since that too may drift, as a price's does."""
    sizes = np.convolve(np.abs(errors), np.hanning(SIZE_ROWS), "same")
    return np.asarray(errors / (sizes + 1e-300))


def without_cycles(series: Numbers) -> tuple[Numbers, int]:
    """Subtract a line, and each cycle that shows. Also return how many means were fitted.

    The result is 0 if nothing else was there.
    """
    rows, fitted, size = np.arange(len(series)), 0, series.std()
    series = series - np.polyval(np.polyfit(rows, series, 1), rows)
    for _ in range(MAX_CYCLES):
        if not (period := _period(series)):
            break
        series, fitted = _without_cycle(series, period), fitted + round(period)
    return series * (series.std() > 1e-7 * size), fitted


def _period(series: Numbers) -> float:
    """Return the period at which a centred series repeats most, in rows, or 0 if it doesn't."""
    correlations = autocorrelation(series)[: len(series) // 3 + 1]
    first = int(np.argmax(correlations < 0))
    lag = first + int(correlations[first:].argmax())
    if not first or correlations[lag] < PEAK / len(series) ** 0.5:
        return 0.0
    # The lag may suit two cycles roughly and neither well, so a strong spectral line comes first.
    power = np.abs(fft.rfft(series, 4 * len(series))) ** 2
    line = 4 * len(series) / (12 + int(power[12:].argmax()))
    explained = 2 * power[12:].max() / len(series) / (series @ series)
    return _refined(series, line if explained > correlations[lag] / 4 else lag)


def _refined(series: Numbers, period: float) -> float:
    """A period needn't be a whole number of rows, so search around it, ever more finely."""
    reach = period**2 / len(series) / 2 + 0.5 * (period % 1 == 0)
    while reach * len(series) > period / 8:
        nearby = (period + reach * np.linspace(-1, 1, 9)).clip(2)
        period, reach = min(nearby, key=lambda x: _without_cycle(series, x).var()), reach / 4
    return period


def _without_cycle(series: Numbers, period: float) -> Numbers:
    """Subtract the mean at each row's phase, and the slope between neighbouring phases."""
    places = (np.arange(len(series)) + 0.5) % period / period * round(period)
    phases = places.astype(int)
    counts = np.maximum(np.bincount(phases), 1)
    means = np.bincount(phases, series) / counts
    offsets = places - (np.bincount(phases, places) / counts)[phases]
    slopes = (np.roll(means, -1) - np.roll(means, 1))[phases] * offsets
    rest = series - means[phases]
    return np.asarray(rest - slopes * (slopes @ rest) / (slopes @ slopes + 1e-300))
