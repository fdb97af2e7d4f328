"""Mutual information by counting the rows in cells, less what chance alone would give."""

import numpy as np

from ncekit.data.recordings import Ints, Numbers
from ncekit.inference.information.figure import Figure
from ncekit.inference.information.permutation import STRATUM, shuffles, without_trends
from ncekit.inference.information.sides import Side, cells_of, is_discrete, renumbered

ROWS_A_CELL, MAX_BINS, SHUFFLED_ROWS, GIVEN_SHARE = 10, 48, 1 << 20, 0.35


def suits(*sides: Side) -> bool:
    """Whether counting loses little: at most one column is cut into bins, and cells are filled."""
    count = len(sides[0][0].values)
    cells = [cells_of(side, count, count).max() + 1 for side in sides]
    cut = sum(not is_discrete(column) for side in sides for column in side)
    is_constant = any(all(not np.ptp(x.values) for x in side) for side in sides[:2])
    return is_constant or (cut <= 1 and max(cells) <= count / 5)


def count_information(x: Side, y: Side, given: Side, rng: np.random.Generator) -> Figure:
    """Chance's share is that of shuffled rows. It is taken out in full only near independence.

    That is as in adjusted mutual information, and leaves the figure right where y follows from x.
    """
    count, is_conditional = len(x[0].values), not all(map(is_discrete, given))
    if is_conditional:
        x, y = without_trends([x, y], given, rng)
    sides = x, y, given
    fixed = np.prod([cells_of(side, count, count).max() + 1.0 for side in sides])
    cut = sum(not all(map(is_discrete, side)) for side in sides)
    # Once their trends are out, the given columns matter less than the detail of the other two.
    share = GIVEN_SHARE if is_conditional and cut > 1 else 1
    power = 1 / max(cut - 1 + share, 1)
    bins = np.clip((count / ROWS_A_CELL / fixed) ** power, 2, MAX_BINS)
    a, b = (cells_of(side, count, count / bins / 1.4) for side in (x, y))
    c = cells_of(given, count, count / max(2, bins**share) / 1.4, 1)
    strata = cells_of(given, count, STRATUM, 1)
    b, order = renumbered(b * count + c), strata.argsort(kind="stable")
    a, b, c, strata = (codes[order] for codes in (a, b, c, strata))
    base = _log_counts(c) - _log_counts(b)

    def pointwise(a: Ints) -> Numbers:
        return _log_counts(a * (b.max() + 1) + b) - _log_counts(a * (c.max() + 1) + c) + base

    repeats = int(np.clip(SHUFFLED_ROWS // count, 5, 100))
    chance = np.array([pointwise(a[rows]).mean() for rows in shuffles(strata, repeats, rng)])
    terms = pointwise(a)
    most = min(base.mean(), (_log_counts(c) - _log_counts(a * count + c)).mean())
    stretch = most / max(most - chance.mean(), most / 2, 1e-300)
    error = np.sqrt(max(terms.var() / count, chance.var()))
    name = "counts in bins" if cut else "counts"
    return Figure(name, float(stretch * (terms.mean() - chance.mean())), float(stretch * error))


def _log_counts(keys: Ints) -> Numbers:
    """Return the log of how many rows share each row's key."""
    keys = keys if keys.max() < 8 * len(keys) else renumbered(keys)
    return np.asarray(np.log(np.bincount(keys)[keys]))
