"""Mutual information by counting the rows in cells, less what chance alone would give."""

import numpy as np

from ncekit.data.recordings import Ints, Numbers
from ncekit.nce.information.figure import Figure
from ncekit.nce.information.neighbours import neighbour_information
from ncekit.nce.information.permutation import shuffles
from ncekit.nce.information.sides import Side, cells_of, is_discrete, renumbered

SHUFFLED_ROWS = 1 << 20


def suits(x: Side, y: Side, given: Side) -> bool:
    """Whether counting is the better method: few columns are continuous, and cells are filled."""
    count = len(x[0].values)
    cells = [cells_of(side, count, count).max() + 1 for side in (x, y, given)]
    a, b = (sum(not is_discrete(column) for column in side) for side in (x, y))
    is_constant = any(all(not np.ptp(column.values) for column in side) for side in (x, y))
    return is_constant or ((max(a, b) if given else a + b) <= 1 and max(cells) <= count / 5)


def count_information(x: Side, y: Side, given: Side, rng: np.random.Generator) -> Figure:
    """Count the rows in cells or, if any column is continuous, near each row.

    Chance's share is that of shuffled rows. It is taken out in full only near independence. That is
    as in adjusted mutual information, and leaves the figure right where y follows from x.
    """
    if not all(any(np.ptp(column.values) for column in side) for side in (x, y)):
        return Figure("counts", 0.0, 0.0)
    if not all(map(is_discrete, x + y + given)):
        return neighbour_information(x, y, given, rng)
    count = len(x[0].values)
    a, b, c = cells_of(x, count, count), cells_of(y, count, count), cells_of(given, count, count, 1)
    b, order = renumbered(b * count + c), c.argsort(kind="stable")
    a, b, c = (codes[order] for codes in (a, b, c))
    base = _log_counts(c) - _log_counts(b)

    def pointwise(a: Ints) -> Numbers:
        return _log_counts(a * (b.max() + 1) + b) - _log_counts(a * (c.max() + 1) + c) + base

    repeats = int(np.clip(SHUFFLED_ROWS // count, 5, 100))
    chance = np.array([pointwise(a[rows]).mean() for rows in shuffles(c, repeats, rng)])
    terms = pointwise(a)
    most = min(base.mean(), (_log_counts(c) - _log_counts(a * count + c)).mean())
    stretch = most / max(most - chance.mean(), most / 2, 1e-300)
    error = np.sqrt(max(terms.var() / count, chance.var()))
    return Figure("counts", float(stretch * (terms.mean() - chance.mean())), float(stretch * error))


def _log_counts(keys: Ints) -> Numbers:
    """Return the log of how many rows share each row's key."""
    keys = keys if keys.max() < 8 * len(keys) else renumbered(keys)
    return np.asarray(np.log(np.bincount(keys)[keys]))
