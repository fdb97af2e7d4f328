"""Telling copies of a row from rows that happen to agree."""

import numpy as np

from ncekit.data.recordings import Ints, Numbers


def originals(rows: Numbers) -> Ints:
    """A number for each row, from 0 up, which its copies share.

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


def places(rows: Numbers, rng: np.random.Generator) -> Numbers:
    """Each row's place from 0 to 1 in a random order, in which copies stay together."""
    which = originals(rows)
    return np.asarray(rng.permutation(which.max() + 1)[which] / (which.max() + 1))
