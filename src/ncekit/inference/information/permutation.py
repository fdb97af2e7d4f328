"""A permutation test of independence, also given other columns.

The statistic sums the squared covariances of smooth features of the two sides, at several levels of
detail. With columns given, rows are shuffled only among a few that are alike in those, and what a
regression on them explains is first taken out.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement, islice

import numpy as np
from scipy.special import ndtri

from ncekit.data.recordings import Ints, Numbers
from ncekit.data.tables.variables import Variable
from ncekit.inference.information.sides import Side, cells_of, codes_of, is_discrete, renumbered

DRAWS, STRATUM = 999, 5
BLOCK_ROWS, MAX_BLOCKS, SHUFFLED_ROWS, MIN_VERSIONS = 200, 64, 400_000, 8
DETAIL = ((1,), (2,), (3, 4, 5, 6))
"""The half-waves of the cosines of a column's rank, at each level. Products of pairs come last."""
WIDTH, MAX_BASIS, ROWS_A_BASIS = 24, 200, 8


def shuffled_statistics(x: Side, y: Side, given: Side, rng: np.random.Generator) -> Numbers:
    """Return the data's statistic, and then those of `DRAWS` shuffles, in their deviations.

    The rows form blocks, and each block has several shuffled versions besides its own. A draw takes
    one version of each. That is still exact, and the time grows only as a few passes do.
    """
    count = len(x[0].values)
    blocks = int(np.clip(count // BLOCK_ROWS, 1, MAX_BLOCKS))
    strata = cells_of(given, count, STRATUM, 1) if given else rng.permutation(count) % blocks
    strata = _split_large(strata, max(BLOCK_ROWS, count // blocks), rng) if given else strata
    basis = np.zeros((count, 1))
    if not all(map(is_discrete, given)):
        smooth = _orthonormal(basis := _basis(given, rng))
        (x, x_trends), (y, y_trends) = _detrended(x, smooth), _detrended(y, smooth)
        basis = np.hstack([basis, x_trends, y_trends])
    (a, a_levels), (b, b_levels) = _features(x, rng), _features(y, rng)
    basis = _orthonormal(_centred(basis, strata))
    a, b = (_centred(z, strata) - basis @ (basis.T @ z) for z in (a, b))
    # Residuals share the directions that were taken out, and shuffled ones don't.
    kept = max(0.5, 1 - basis.shape[1] / max(1, count - strata.max() - 1))
    versions = int(np.clip(SHUFFLED_ROWS // count, MIN_VERSIONS, DRAWS + 1))
    totals = np.zeros((DRAWS + 1, a.shape[1] * b.shape[1]), np.float32)
    for block in range(blocks):
        rows = np.flatnonzero(strata % blocks == block)
        rows = rows[strata[rows].argsort(kind="stable")]
        own, other = a[rows].astype("f4"), b[rows].astype("f4")
        orders = [np.arange(len(rows)), *shuffles(strata[rows], versions - 1, rng)]
        products = np.array([(own[order].T @ other).ravel() for order in orders])
        picks = rng.integers(versions, size=DRAWS) if versions <= DRAWS else 1 + np.arange(DRAWS)
        totals += products[np.append(0, picks)]
    levels = np.maximum.outer(a_levels, b_levels).ravel()
    sums = np.square(totals) @ (levels[:, None] <= np.unique(levels)).astype(float)
    sums[0] *= kept
    roots = np.cbrt(sums)  # Nearly normal, so that levels and columns can be compared.
    return np.asarray(((roots - roots[1:].mean(0)) / (roots[1:].std(0) + 1e-3)).max(1))


def without_trends(sides: Sequence[Side], given: Side, rng: np.random.Generator) -> list[Side]:
    """Take what the given columns explain out of the continuous ones, which loses nothing."""
    smooth = _orthonormal(_basis(given, rng))
    return [_detrended(side, smooth)[0] for side in sides]


def p_value(statistics: Numbers) -> float:
    """A tie, as is common with a few levels, counts half."""
    gaps = statistics[1:] - statistics[0]
    if not np.ptp(statistics) > 1e-3:
        return 1.0
    return float((1 + np.sum(gaps > 1e-3) + np.sum(np.abs(gaps) <= 1e-3) / 2) / len(statistics))


def corrected_p_values(tests: Sequence[Numbers]) -> Numbers:
    """Correct for many tests, by the largest statistic in each draw (Westfall and Young, 1993)."""
    order = np.argsort([test[0] for test in tests])
    largest = np.maximum.accumulate([tests[n][1:] for n in order])
    found = [p_value(np.append(tests[n][0], x)) for n, x in zip(order, largest, strict=True)]
    least = np.maximum(found, [p_value(tests[n]) for n in order])
    return np.asarray(np.maximum.accumulate(least[::-1])[::-1][order.argsort()])


def shuffles(strata: Ints, count: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield orders of rows that keep each within its stratum. `strata` must be sorted."""
    return ((strata + rng.random(len(strata))).argsort() for _ in range(count))


def _split_large(strata: Ints, size: int, rng: np.random.Generator) -> Ints:
    parts = np.maximum(1, np.bincount(strata) // size)[strata]
    return renumbered(strata * MAX_BLOCKS + rng.integers(parts))


def _features(side: Side, rng: np.random.Generator) -> tuple[Numbers, Ints]:
    """Return (rows, features), and each feature's level of detail."""
    levels = [[_waves(x, waves) for x in side if x.levels is None] for waves in DETAIL]
    levels[0] += [_indicators(x) for x in side if x.levels is not None]
    pairs = islice(combinations([x[:, :4] for x in levels[0]], 2), WIDTH)
    levels.append([(a[:, :, None] * b[:, None]).reshape(len(a), -1) for a, b in pairs])
    found = [np.hstack(level) for level in levels if level]
    found = [
        x if x.shape[1] <= WIDTH else x @ rng.normal(0, WIDTH**-0.5, (x.shape[1], WIDTH))
        for x in found
    ]
    return np.hstack(found), np.repeat(range(len(found)), [x.shape[1] for x in found])


def _basis(given: Side, rng: np.random.Generator) -> Numbers:
    """Span smooth functions of the given columns, with the simplest first."""
    ranks = np.column_stack([_ranks(x) for x in given if x.levels is None])
    scores = np.hstack([ndtri(ranks), *(_indicators(x) for x in given if x.levels)])
    size, width = min(MAX_BASIS, len(ranks) // ROWS_A_BASIS), scores.shape[1]
    pairs = islice(combinations_with_replacement(scores.T, 2), size // 3)
    parts = [np.ones(len(ranks)), scores, *(a * b for a, b in pairs)]
    parts += [np.cos(np.pi * n * ranks) for n in range(1, 2 + min(24, size // 2 // width))]
    if len(given) > 1:
        angles = scores @ rng.normal(0, width**-0.5, (width, size))
        parts.append(np.cos(angles + rng.uniform(0, 2 * np.pi, size)))
    return np.column_stack(parts)[:, :size]


def _detrended(side: Side, basis: Numbers) -> tuple[Side, Numbers]:
    """Take out of each continuous column what `basis` explains. Also return waves of those trends.

    What is left depends on the given columns far more simply, and is independent if it was before.
    """
    scores = np.column_stack([ndtri(_ranks(column)) for column in side])
    trends = basis @ (basis.T @ scores)
    rests = zip(side, (scores - trends).T, strict=True)
    waves = [_waves(Variable("", trend), range(1, 7)) for trend in trends.T[:2]]
    return [x if is_discrete(x) else Variable(x.name, rest) for x, rest in rests], np.hstack(waves)


def _ranks(column: Variable) -> Numbers:
    _, which, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[which] / len(which))


def _waves(column: Variable, waves: Sequence[int]) -> Numbers:
    found = np.cos(np.pi * _ranks(column)[:, None] * waves)
    return np.asarray((found - found.mean(0)) / (found.std(0) + 0.1))


def _indicators(column: Variable) -> Numbers:
    codes = codes_of(column, 4 * WIDTH)
    shares = np.bincount(codes) / len(codes)
    return np.asarray((np.eye(len(shares))[codes] - shares) / np.sqrt(shares))


def _centred(features: Numbers, strata: Ints) -> Numbers:
    sums = np.column_stack([np.bincount(strata, column) for column in features.T])
    return np.asarray(features - (sums / np.bincount(strata)[:, None])[strata])


def _orthonormal(basis: Numbers) -> Numbers:
    values, vectors = np.linalg.eigh(basis.T @ basis)
    return np.asarray(basis @ vectors[:, kept := values > 1e-8] / np.sqrt(values[kept]))
