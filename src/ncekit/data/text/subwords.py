"""A word's subwords, as in fastText: itself if it is known, and its hashed character n-grams."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

MAX_NGRAMS, IDEOGRAPHS = 24, "\u2e80"


def subword_ids(words: Sequence[str], known: Mapping[str, int], buckets: int) -> NDArray[np.int32]:
    """Return each word's rows in a table of the known words and then `buckets` n-grams.

    The shape is (words, 1 + `MAX_NGRAMS`), with −1 for none.
    """
    pieces = np.full((len(words), 1 + MAX_NGRAMS), -1, np.int32)
    for row, word in zip(pieces, words, strict=True):
        marked = f"<{word[:MAX_NGRAMS]}>"
        # One ideograph says as much as several letters.
        sizes = (1, 2) if max(marked) >= IDEOGRAPHS else (4, 5)
        ngrams = [marked[i : i + n] for n in sizes for i in range(max(1, len(marked) - n + 1))]
        kept = [x for x in dict.fromkeys(ngrams) if x not in "<>"][:MAX_NGRAMS]
        row[0] = known.get(word, -1)
        hashes = [zlib.crc32(x.encode(errors="replace")) % buckets for x in kept]
        row[1 : 1 + len(kept)] = [len(known) + x for x in hashes]
    return pieces
