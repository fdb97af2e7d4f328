import numpy as np
import pytest

from ncekit.monitoring.pictures import Surprising, remark, stretches


def test_high_frames_are_joined_within_reach_and_listed_even_if_not_rare():
    surprise = np.ones(100)
    surprise[[10, 14, 50, 99]] = 4, 5, 9, 4.5
    found = stretches(np.arange(100) + 1000, surprise, reach=5)
    assert found == [(5, 1010, 1015), (9, 1050, 1051), (4.5, 1099, 1100)]
    assert stretches(np.arange(100), np.ones(100), reach=5) == []


@pytest.mark.parametrize(
    ("peaks", "words"), [([], "Nothing"), ([6, 5], "None is above"), ([9, 5], "in a thousand")]
)
def test_the_remark_follows_the_highest_stretch(peaks, words):
    assert words in remark([Surprising("a.csv", None, 0, 1, None, x) for x in peaks])
