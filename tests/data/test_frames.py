from itertools import pairwise

import numpy as np
import pytest

from ncekit.data.frames import Block, frame_ranges, pool_first, pool_moments, spans_within
from ncekit.data.units import Unit


@pytest.mark.parametrize("seed", range(20))
def test_streamed_statistics_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    frames = rng.normal(50, 1, (100, 3)).astype(np.float32)
    edges = np.unique([0, *rng.integers(100, size=seed), 100])
    blocks = [Block(0, a, frames[a:b], a == 0, b == 100) for a, b in pairwise(edges)]
    ranges = np.sort(rng.integers(110, size=(40, 2)))
    parts = [frames[min(a, 99) : max(b, a + 1)].astype(float) for a, b in ranges]
    for pool, expected in (
        (pool_moments, [np.r_[x.mean(0), x.std(0)] for x in parts]),
        (pool_first, [x[0] for x in parts]),
    ):
        which, values = map(np.concatenate, zip(*pool(blocks, ranges), strict=True))
        np.testing.assert_allclose(values[which.argsort()], expected, atol=1e-5)


def test_windows_are_whole_unless_the_stretch_between_gaps_is_shorter_than_one():
    spans = spans_within(Unit("window", 0.2, 0.1), 1, 5.05, np.array([[0, 1.4], [5, 9]]), 0.02)
    np.testing.assert_allclose(spans, [[1, 1.2], [1.1, 1.3], [1.2, 1.4], [5, 5.05]])


def test_a_frame_belongs_to_the_stretch_that_holds_its_centre():
    spans = np.array([[0, 0.03], [0.03, 0.071], [0.071, 0.08]])
    assert frame_ranges(spans, 0.02).tolist() == [[0, 1], [1, 4], [4, 4]]
