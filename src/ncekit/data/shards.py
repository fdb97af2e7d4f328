"""Which parts of an archive this process reads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ncekit import team
from ncekit.data.recordings import Recording

# A recording's number, and two times in it.
Span = tuple[int, float, float]


def consecutive(recordings: Sequence[Recording]) -> range:
    """Whole recordings, in runs of about equal length, so that outputs join in order."""
    seconds, own = np.array([recording.seconds for recording in recordings]), team.current()
    edges = seconds.sum() * np.array([own.rank, own.rank + 1]) / own.size
    return range(*(seconds.cumsum() - seconds / 2).searchsorted(edges))


def dealt(spans: list[Span]) -> list[Span]:
    """A like share for each process. A span is cut only if it would unbalance them."""
    if (own := team.current()).size == 1:
        return spans
    limit = sum(stop - start for _, start, stop in spans) / (2 * own.size)
    pieces = [
        piece
        for span in spans
        for piece in _cut(span, own.size if span[2] - span[1] > limit else 1)
    ]
    return sorted(sorted(pieces, key=lambda x: x[1] - x[2])[own.rank :: own.size])


def sample(spans: Sequence[Span], limit: float, piece: float) -> list[Span]:
    """Everything if it fits in `limit` seconds, or else pieces from all over it."""
    _, starts, stops = np.array(spans).T
    if (stops - starts).sum() <= limit:
        return list(spans)
    counts = np.ceil((stops - starts) / piece).astype(np.int64)
    sizes, ends = (stops - starts) / counts, counts.cumsum()
    # At random, since a fixed stride can fall in step with an archive's daily rhythm.
    order = np.random.default_rng(0).permutation(int(ends[-1]))
    owners = ends.searchsorted(order, side="right")
    chosen = np.sort(order[: max(1, sizes[owners].cumsum().searchsorted(limit))])
    owners = ends.searchsorted(chosen, side="right")
    firsts = starts[owners] + (chosen - (ends - counts)[owners]) * sizes[owners]
    return [(spans[n][0], x, x + sizes[n]) for n, x in zip(owners, firsts.tolist(), strict=True)]


def _cut(span: Span, count: int) -> list[Span]:
    number, start, stop = span
    return [(number, *ends) for ends in pairwise(np.linspace(start, stop, count + 1).tolist())]
