"""Word2vec's inner loop, compiled. Threads run it on the same arrays, with no locks."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np

from ncekit.data.text.vocabulary import END
from ncekit.methods.word2vec.simd import add, dot, put

# The rows of `scratch`: the input vector of a turn, and the update to it.
SOURCE, CHANGE = 0, 1
# A table of the sigmoid is faster than exp. A NaN's slot is undefined, so slots wrap around.
MAX_SCORE, PER_UNIT = np.float32(15.9), np.float32(128)
SIGMOID = (1 / (1 + np.exp(MAX_SCORE - (np.arange(4096) + 0.5) / PER_UNIT))).astype(np.float32)


@cache
def compiled(width: int) -> Any:
    """Return the training kernel, compiled for vectors of this width."""

    def learn(ids, reaches, noise, inputs, outputs, bias, cbow, nce, rate):  # type: ignore[no-untyped-def]
        """Train each word's neighbours within its reach to tell it from its row of `noise`.

        They share the noise (Ji et al., 2016), so a window's rows stay in the cache. Returns the
        summed loss of a sample of the pairs, and their number.
        """
        scratch, count = np.zeros((2, width), np.float32), 1 + noise.shape[1]
        rows, grads, one = np.empty(count, np.int64), np.empty(count, np.float32), np.float32(1)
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
                        put(width, scratch, SOURCE, inputs, ids[near], share)
                        empty = False
                    elif near != place:
                        add(width, scratch, SOURCE, inputs, ids[near], share)
                for k in range(count):
                    score = dot(width, scratch, SOURCE, outputs, rows[k], bias[rows[k]])
                    grads[k] = min(max(score, -MAX_SCORE), MAX_SCORE)
                if place % 32 == 0 or rate == 0:
                    pairs += 1
                    for k in range(count):
                        total += math.log1p(math.exp(grads[k] if k else -grads[k]))
                for k in range(count):
                    slot = np.uint32((grads[k] + MAX_SCORE) * PER_UNIT) % np.uint32(len(SIGMOID))
                    grads[k] = rate * (np.float32(k == 0) - SIGMOID[slot])
                put(width, scratch, CHANGE, outputs, rows[0], grads[0])
                for k in range(count):
                    if nce:
                        bias[rows[k]] += grads[k]
                    elif k and rows[k] == rows[0]:
                        continue
                    if k:
                        add(width, scratch, CHANGE, outputs, rows[k], grads[k])
                    add(width, outputs, rows[k], scratch, SOURCE, grads[k])
                for near in range(turn, turn + size):
                    if near != place:
                        add(width, inputs, ids[near], scratch, CHANGE, one)
        return total, pairs

    kernel = numba.njit(learn, nogil=True, fastmath=True, error_model="numpy")
    # numba caches beside this file, or else in the user's cache folder. If it can write to
    # neither, each run compiles afresh.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel
