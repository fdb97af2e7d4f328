"""Copies of a text: forwarded, quoted, cut short, or with a few words changed.

The keys are shingles, which are runs of three words (Broder, 1997). The check weighs the shared
ones by their rarity, so that a signature or a disclaimer makes no copy.
"""

import re
from collections.abc import Sequence
from zlib import crc32

import numpy as np

from ncekit.data.copies import Copies, Link, candidates, join
from ncekit.data.text.tokens import WORDS

# What mail and social networks add to a text that they pass on.
PREFIXES = re.compile(r"^(\W*((re|fwd?|aw|wg) ?:|rt\b( @\w+)?)|.{0,120}\bwrote:)+", re.I)
LINKS = re.compile(r"(\bvia )?(?<!\w)@\w+|https?://\S+")
SHINGLE_WORDS, MIN_SHARE, PATIENCE = 3, 0.7, 32
MIN_QUOTED, MIN_EDITED = 4, 10
"""The shingles to share, if they are all of one text, and if they aren't."""


def sketch(line: str) -> tuple[str, ...]:
    """Return the words without prefixes and links, unless little else is there."""
    line = PREFIXES.sub("", line) or line
    words = [x for x in WORDS.tokens(LINKS.sub(" ", line)) if any(map(str.isalnum, x))]
    return tuple(words if len(words) >= SHINGLE_WORDS else WORDS.tokens(line))


def find(texts: Sequence[tuple[str, ...]]) -> Copies:
    """Group the texts of which one holds most of the other."""
    seen = dict[tuple[str, ...], int]()
    shingles = [_shingles(x if seen.setdefault(x, n) == n else ()) for n, x in enumerate(texts)]
    keys = [np.fromiter(x, np.uint32) for x in shingles]
    known, counts = np.unique(np.concatenate(keys), return_counts=True)
    rarity = np.log((len(seen) + 1) / counts)

    def weight(some: set[int]) -> float:
        return float(rarity[known.searchsorted(np.fromiter(some, np.uint32))].sum())

    def check(first: int, second: int, *_: int) -> Link | None:
        shorter, longer = sorted((shingles[first], shingles[second]), key=len)
        shared = shorter & longer
        if shared == shorter and len(shared) >= MIN_QUOTED:
            return Link(first, second)
        if len(shared) >= MIN_EDITED and weight(shared) >= MIN_SHARE * weight(shorter):
            return Link(first, second, is_exact=False)
        return None

    return join(texts, candidates(keys, None, 2), check, PATIENCE)


def _shingles(words: Sequence[str]) -> set[int]:
    runs = zip(*(words[n:] for n in range(SHINGLE_WORDS)), strict=False)
    return {crc32(" ".join(run).encode()) for run in runs}
