"""The best of a stream of similarities, in bounded memory."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ncekit.labelling.search.similarity import Scores


class Hit(NamedTuple):
    recording: int
    position: int
    similarity: float


def best(parts: Iterable[Scores], count: int) -> list[Hit]:
    """Keep the `count` highest, in falling order. Of equal ones, the earlier comes first."""
    kept = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))]
    least, held = -np.inf, 0

    def merge() -> None:
        columns = [np.concatenate(x) for x in zip(*kept, strict=True)]
        order = (-columns[2]).argsort(kind="stable")[:count]
        kept[:] = [(columns[0][order], columns[1][order], columns[2][order])]

    for recording, positions, values in parts:
        if len(wanted := np.flatnonzero(values > least)):
            kept.append((np.full(len(wanted), recording), positions[wanted], values[wanted]))
        if (held := held + len(wanted)) > 2 * count:
            merge()
            least, held = kept[0][2][-1], count
    merge()
    return list(map(Hit, *(x.tolist() for x in kept[0])))


def apart(hits: Iterable[Hit], length: int) -> Iterator[Hit]:
    """Leave out each stretch of this length that overlaps an earlier one that was kept."""
    taken = defaultdict[int, list[int]](list)
    for hit in hits:
        starts = taken[hit.recording]
        place = bisect(starts, hit.position)
        if all(abs(hit.position - x) >= length for x in starts[max(0, place - 1) : place + 1]):
            starts.insert(place, hit.position)
            yield hit
