"""Smooth features of columns, and their regression on the given columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.special import ndtri

from ncekit.data.recordings import Ints, Numbers
from ncekit.data.tables.variables import Variable
from ncekit.nce.information.sides import Side, cells_of, codes_of, is_discrete

MAX_BASIS, ROWS_A_BASIS, MAX_INDICATORS = 200, 8, 96
# In standard errors: a smaller coefficient is taken for noise.
SIGNIFICANT = 3.0


@dataclass(frozen=True)
class Regression:
    """Least squares on the categories of some columns, and on smooth functions of the others."""

    cells: Ints
    basis: Numbers
    """Orthonormal, with the simplest functions first."""

    @classmethod
    def on(cls, given: Side, count: int, rng: np.random.Generator) -> "Regression":
        cells = cells_of([x for x in given if is_discrete(x)], count, count, 1)
        if not (numbers := [x for x in given if not is_discrete(x)]):
            return cls(cells, np.zeros((count, 0)))
        lines = [(x.values - x.values.mean()) / x.values.std() for x in numbers]
        powers = [x**power for power in (1, 2) for x in lines][: count // 20]
        basis = centred(np.column_stack([*powers, smooth_basis(given, rng)]), cells)
        return cls(cells, np.linalg.qr(basis[:, np.abs(basis).max(0) > 1e-9])[0])

    def residuals(self, columns: Numbers) -> Numbers:
        columns = centred(columns, self.cells)
        return np.asarray(columns - self.basis @ (self.basis.T @ columns))

    def pruned(self, columns: Numbers) -> "Regression":
        """Keep only the functions that are needed, since each fit adds noise.

        A function may hardly show in any column, and be plain in the difference of two.
        """
        rests = self.residuals(columns)
        sizes = rests.std(0) + 1e-300
        axes = np.linalg.svd(rests / sizes, full_matrices=False)[2]
        columns = np.hstack([columns, columns / sizes @ axes.T])
        coefficients = self.basis.T @ centred(columns, self.cells)
        is_needed = np.abs(coefficients) > SIGNIFICANT * self.residuals(columns).std(0)
        return replace(self, basis=self.basis[:, is_needed.any(1)])


def smooth_basis(given: Side, rng: np.random.Generator) -> Numbers:
    """Span smooth functions of the given columns, with the simplest first."""
    shares = np.column_stack([ranks(x) for x in given if x.levels is None])
    scores = np.hstack([ndtri(shares), *(indicators(x) for x in given if x.levels)])
    size, width = min(MAX_BASIS, len(shares) // ROWS_A_BASIS), scores.shape[1]
    pairs = islice(combinations_with_replacement(scores.T, 2), size // 3)
    parts = [np.ones(len(shares)), scores, *(a * b for a, b in pairs)]
    parts += [np.cos(np.pi * n * shares) for n in range(1, 2 + min(24, size // 2 // width))]
    if len(given) > 1:
        angles = scores @ rng.normal(0, width**-0.5, (width, size))
        parts.append(np.cos(angles + rng.uniform(0, 2 * np.pi, size)))
    return np.column_stack(parts)[:, :size]


def ranks(column: Variable) -> Numbers:
    """Return each row's rank from 0 to 1. Ties share their middle one."""
    _, which, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[which] / len(which))


def cosines(column: Variable, half_waves: Sequence[int]) -> Numbers:
    """Return standardised cosines of a column's rank, (rows, half-waves)."""
    found = np.cos(np.pi * ranks(column)[:, None] * half_waves)
    return np.asarray((found - found.mean(0)) / (found.std(0) + 0.1))


def indicators(column: Variable, most: int = MAX_INDICATORS) -> Numbers:
    """Return a standardised indicator for each of a category's commonest levels."""
    codes = codes_of(column, most)
    shares = np.bincount(codes) / len(codes)
    return np.asarray((np.eye(len(shares))[codes] - shares) / np.sqrt(shares))


def centred(features: Numbers, cells: Ints) -> Numbers:
    """Subtract each cell's mean from its rows."""
    sums = np.column_stack([np.bincount(cells, column) for column in features.T])
    return np.asarray(features - (sums / np.bincount(cells)[:, None])[cells])


def orthonormal(basis: Numbers) -> Numbers:
    values, vectors = np.linalg.eigh(basis.T @ basis)
    return np.asarray(basis @ vectors[:, kept := values > 1e-8] / np.sqrt(values[kept]))
