"""Telling copies of a row from rows that happen to agree."""

import numpy as np

from ncekit.data.recordings import Ints, Numbers


def originals(rows: Numbers) -> Ints:
    """A number for each row, from 0 up, which its copies share.

    A copy on the other side of a split would reward memory. Where most rows recur, the data is
    discrete, and equal rows are separate draws.
    """
    distinct, which = np.unique(rows, axis=0, return_inverse=True)
    return which.ravel() if len(distinct) > len(rows) / 2 else np.arange(len(rows))


def places(rows: Numbers, rng: np.random.Generator) -> Numbers:
    """Each row's place from 0 to 1 in a random order, in which copies stay together."""
    which = originals(rows)
    return np.asarray(rng.permutation(which.max() + 1)[which] / (which.max() + 1))
