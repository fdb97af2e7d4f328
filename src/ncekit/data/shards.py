"""Which parts of an archive this process reads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ncekit import processes
from ncekit.data.recordings import Recording

# A recording's number, and two times in it.
Span = tuple[int, float, float]


def consecutive_share(recordings: Sequence[Recording]) -> range:
    """Return the numbers of this process's recordings.

    Each process gets whole recordings in a row, of about equal total length, so that their outputs
    join in order.
    """
    seconds, group = np.array([recording.seconds for recording in recordings]), processes.current()
    edges = seconds.sum() * np.array([group.rank, group.rank + 1]) / group.size
    return range(*(seconds.cumsum() - seconds / 2).searchsorted(edges))


def balanced_share(spans: list[Span]) -> list[Span]:
    """Return this process's share of the spans. One is cut only if it would unbalance them."""
    if (group := processes.current()).size == 1:
        return spans
    limit = sum(stop - start for _, start, stop in spans) / (2 * group.size)
    pieces = [
        piece
        for span in spans
        for piece in _split_span(span, group.size if span[2] - span[1] > limit else 1)
    ]
    return sorted(sorted(pieces, key=lambda x: x[1] - x[2])[group.rank :: group.size])


def sample_spans(spans: Sequence[Span], limit: float, pieces: tuple[float, float]) -> list[Span]:
    """Return all the spans if they fit in `limit` seconds, or else pieces of all or of many.

    `pieces` is the least and the most length to aim for.
    """
    _, starts, stops = np.array(spans).T
    if (stops - starts).sum() <= limit:
        return list(spans)
    counts = np.ceil((stops - starts) / np.clip(limit / len(spans), *pieces)).astype(np.int64)
    sizes, owners = (stops - starts) / counts, np.arange(len(spans)).repeat(counts)
    places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    # Each span's first turn comes before any second, and its later ones as its length deserves.
    # The pieces are drawn at random, since a stride can fall in step with a daily rhythm.
    rng = np.random.default_rng(0)
    drawn = np.lexsort((rng.random(len(owners)), owners))
    turns = np.where(places, places / counts[owners], -rng.random(len(owners)))
    order = drawn[np.lexsort((rng.random(len(owners)), turns))]
    chosen = np.sort(order[: max(1, sizes[owners[order]].cumsum().searchsorted(limit * 1.000001))])
    firsts = (starts[owners] + places * sizes[owners])[chosen].tolist()
    return [(spans[n][0], x, x + sizes[n]) for n, x in zip(owners[chosen], firsts, strict=True)]


def _split_span(span: Span, count: int) -> list[Span]:
    number, start, stop = span
    return [(number, *ends) for ends in pairwise(np.linspace(start, stop, count + 1).tolist())]
