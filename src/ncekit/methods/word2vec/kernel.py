"""Word2vec's inner loop, compiled. Threads run it on the same arrays, with no locks."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np

from ncekit.data.text.numbering import END
from ncekit.methods.word2vec.vectors import add, dot, put

SOURCE, CHANGE = 0, 1
# A table is faster than exp. A NaN's place in it is undefined, so places wrap around.
MOST, FINE = np.float32(15.9), np.float32(128)
SIGMOID = (1 / (1 + np.exp(MOST - (np.arange(4096) + 0.5) / FINE))).astype(np.float32)


@cache
def compiled(width: int) -> Any:
    """For vectors of this width."""

    def learn(ids, reaches, noise, inputs, outputs, bias, cbow, nce, rate):  # type: ignore[no-untyped-def]
        """Each word is told from its row of `noise` by the neighbours within its reach.

        Those share the noise (Ji et al., 2016), so a window's rows stay in the cache. Gives the
        summed loss of a sample of the pairs, and their number.
        """
        own, count = np.zeros((2, width), np.float32), 1 + noise.shape[1]
        rows, slopes, one = np.empty(count, np.int64), np.empty(count, np.float32), np.float32(1)
        total, pairs, line = 0.0, 0, 0
        for place in range(len(ids)):
            if ids[place] == END:
                line = place + 1
                continue
            first, stop = max(line, place - reaches[place]), place + 1
            while stop < len(ids) and stop <= place + reaches[place] and ids[stop] != END:
                stop += 1
            if stop - first < 2:
                continue
            for k in range(count):
                rows[k] = noise[place, k - 1] if k else ids[place]

            # Skip-gram takes each neighbour in turn, and CBOW the mean of all in one turn.
            size = stop - first if cbow else 1
            for turn in range(first, stop, size):
                if size == 1 and turn == place:
                    continue
                empty, share = True, one / np.float32(max(1, size - 1))
                for near in range(turn, turn + size):
                    if near != place and empty:
                        put(width, own, SOURCE, inputs, ids[near], share)
                        empty = False
                    elif near != place:
                        add(width, own, SOURCE, inputs, ids[near], share)
                for k in range(count):
                    score = dot(width, own, SOURCE, outputs, rows[k], bias[rows[k]])
                    slopes[k] = min(max(score, -MOST), MOST)
                if place % 32 == 0 or rate == 0:
                    pairs += 1
                    for k in range(count):
                        total += math.log1p(math.exp(slopes[k] if k else -slopes[k]))
                for k in range(count):
                    chance = SIGMOID[np.uint32((slopes[k] + MOST) * FINE) % np.uint32(len(SIGMOID))]
                    slopes[k] = rate * (np.float32(k == 0) - chance)
                put(width, own, CHANGE, outputs, rows[0], slopes[0])
                for k in range(count):
                    if nce:
                        bias[rows[k]] += slopes[k]
                    elif k and rows[k] == rows[0]:
                        continue
                    if k:
                        add(width, own, CHANGE, outputs, rows[k], slopes[k])
                    add(width, outputs, rows[k], own, SOURCE, slopes[k])
                for near in range(turn, turn + size):
                    if near != place:
                        add(width, inputs, ids[near], own, CHANGE, one)
        return total, pairs

    kernel = numba.njit(learn, nogil=True, fastmath=True, error_model="numpy")
    # numba caches beside this file, or else in the user's cache folder. If it can write to
    # neither, each run compiles afresh.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel
