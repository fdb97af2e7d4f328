"""Word2vec's inner loop, compiled. Threads run it on the same arrays, with no locks."""

import math
from functools import cache
from typing import Any

import numba
import numpy as np

from ncekit.data.text.numbering import END


@cache
def compiled(width: int) -> Any:
    """A width that is known when compiling lets the loops be unrolled."""

    def learn(  # type: ignore[no-untyped-def]
        ids, reaches, noise, inputs, outputs, bias, cbow, nce, rate
    ):  # pragma: no cover
        """Each word is told from its row of `noise` by the neighbours within its reach.

        Those share the noise, so a window's rows stay in the cache. Gives the summed loss, from a
        sample of the pairs, and their count.
        """
        source, change = np.empty(width, np.float32), np.empty(width, np.float32)
        slopes = np.empty(noise.shape[1] + 1, np.float32)
        total, count, line = 0.0, 0, 0
        for place in range(len(ids)):
            word = ids[place]
            if word == END:
                line = place + 1
                continue
            first, stop = max(line, place - reaches[place]), place + 1
            while stop < len(ids) and stop <= place + reaches[place] and ids[stop] != END:
                stop += 1
            if stop - first < 2:
                continue
            # Skip-gram takes each neighbour in turn, and CBOW all in one turn.
            size = stop - first if cbow else 1
            for turn in range(first, stop, size):
                if size == 1 and turn == place:
                    continue
                share = np.float32(1 / max(1, size - 1))
                source[:] = 0
                change[:] = 0
                for near in range(turn, turn + size):
                    if near != place:
                        row = ids[near]
                        for n in range(width):
                            source[n] += share * inputs[row, n]
                for k in range(len(slopes)):
                    row = noise[place, k - 1] if k else word
                    score = np.float32(0)
                    for n in range(width):
                        score += source[n] * outputs[row, n]
                    slopes[k] = score + bias[row]
                for k in range(len(slopes)):
                    row = noise[place, k - 1] if k else word
                    if k and row == word and not nce:
                        continue
                    sign = np.float32(-1 if k else 1)
                    odds = math.exp(min(max(sign * slopes[k], np.float32(-20)), np.float32(20)))
                    if place % 16 == 0 or rate == 0:
                        total += math.log1p(1 / odds)
                        count += k == 0
                    slope = sign * rate / (np.float32(1) + odds)
                    if nce:
                        bias[row] += slope
                    for n in range(width):
                        change[n] += slope * outputs[row, n]
                        outputs[row, n] += slope * source[n]
                for near in range(turn, turn + size):
                    if near != place:
                        row = ids[near]
                        for n in range(width):
                            inputs[row, n] += change[n]
        return total, count

    return numba.njit(learn, nogil=True, fastmath=True, cache=True, error_model="numpy")
