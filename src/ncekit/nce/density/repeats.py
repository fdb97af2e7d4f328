"""Telling copies of a row from rows that happen to agree."""

import numpy as np

from ncekit.data.recordings import Ints, Numbers


def distinct_row_ids(rows: Numbers) -> Ints:
    """Number the rows from 0, so that copies of a row share a number.

    A copy on the other side of a split would reward memory. Where most rows recur, the data is
    discrete, and equal rows are separate draws.
    """
    # np.unique by rows numbers them alike, in several times the time and memory.
    order, new = np.lexsort(rows.T[::-1]), np.zeros(len(rows), bool)
    for column in rows.T:
        new[1:] |= np.diff(column[order]) != 0
    if new.sum() + 1 <= len(rows) / 2:
        return np.arange(len(rows))
    which = np.empty_like(order)
    which[order] = new.cumsum()
    return which


def shuffled_positions(rows: Numbers, rng: np.random.Generator) -> Numbers:
    """Return each row's position from 0 to 1 in a random order that keeps copies together."""
    which = distinct_row_ids(rows)
    return np.asarray(rng.permutation(which.max() + 1)[which] / (which.max() + 1))
