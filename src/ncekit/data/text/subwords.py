"""A word's pieces: itself if it is known, and its runs of letters, hashed (as in fastText)."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

MAX_RUNS, IDEOGRAPHS = 24, "\u2e80"


def pieces_of(words: Sequence[str], known: Mapping[str, int], buckets: int) -> NDArray[np.int32]:
    """(words, 1 + `MAX_RUNS`): rows of a table that has the known words first, or −1."""
    pieces = np.full((len(words), 1 + MAX_RUNS), -1, np.int32)
    for row, word in zip(pieces, words, strict=True):
        marked = f"<{word[:MAX_RUNS]}>"
        # One ideograph says as much as several letters.
        sizes = (1, 2) if max(marked) >= IDEOGRAPHS else (4, 5)
        runs = [marked[i : i + n] for n in sizes for i in range(max(1, len(marked) - n + 1))]
        own = [x for x in dict.fromkeys(runs) if x not in "<>"][:MAX_RUNS]
        row[0] = known.get(word, -1)
        hashes = [zlib.crc32(x.encode(errors="replace")) % buckets for x in own]
        row[1 : 1 + len(own)] = [len(known) + x for x in hashes]
    return pieces
