import numpy as np
import pytest
from scipy import stats

from ncekit import InputError
from ncekit.evaluation.detection import Tally
from ncekit.events.correction import Correction


def alike(recordings, marks, hits, false_alarms, hours=1.0):
    return Correction.of(Tally(*([x] * recordings for x in (marks, hits, false_alarms, hours))))


def correct(correction, count, hours, recordings=1):
    return correction.correct(*(np.full(recordings, x / recordings) for x in (count, hours)))


def test_the_estimate_takes_out_false_alarms_and_puts_back_misses():
    correction = Correction.of(Tally([30, 10], [20, 10], [1, 5], [0.5, 1.5]))
    assert correct(correction, 66, 2).value == pytest.approx((66 - 6) / 0.75)
    assert correct(correction, 4, 2).value == 0


def test_with_a_known_recall_the_misses_are_negative_binomial():
    found = correct(alike(200, 1000, 500, 0), 40, 0.01)
    expected = 40 + stats.nbinom.ppf([0.025, 0.975], 40.5, 0.5)
    assert [found.low, found.high] == pytest.approx(expected, abs=1)


def test_with_a_known_rate_the_false_alarms_are_poisson():
    found = correct(alike(200, 1000, 1000, 100), 500, 1, recordings=10)
    expected = 500 - stats.poisson.ppf([0.975, 0.025], 100)
    assert [found.low, found.high] == pytest.approx(expected, abs=2)


def test_nothing_found_may_still_be_something_missed():
    found = correct(alike(10, 10, 5, 0), 0, 1)
    assert found.value == found.low == 0 < found.high


def test_fewer_marks_and_unlike_recordings_widen_the_interval():
    unlike = Correction.of(Tally([50] * 10, [50, 30] * 5, [0] * 10, [1.0] * 10))
    found = [correct(x, 800, 1, 100) for x in (alike(10, 50, 40, 0), alike(2, 5, 4, 0), unlike)]
    usual, *others = (x.high - x.low for x in found)
    assert [x.value for x in found] == [1000] * 3 and min(others) > 1.5 * usual


def test_the_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), 0

    def survey(recordings):
        marks = rng.poisson(20, recordings)
        hits = rng.binomial(marks, rng.beta(14, 6, recordings))
        return marks, hits, rng.poisson(rng.gamma(3, 1, recordings)), np.ones(recordings)

    for _ in range(60):
        correction = Correction.of(Tally(*(x.tolist() for x in survey(6))))
        marks, hits, false_alarms, hours = survey(30)
        found = correction.correct(hits + false_alarms, hours)
        covered += found.low <= marks.sum() <= found.high
    assert covered >= 53


@pytest.mark.parametrize("tally", [Tally([5], [0], [2], [1.0]), Tally([], [], [], [])])
def test_a_class_that_was_never_found_has_no_correction(tally):
    assert Correction.of(tally) is None


@pytest.mark.parametrize(
    "tally",
    [Tally([5], [6], [0], [1.0]), Tally([5, 5], [4], [0], [1.0]), Tally([5], [4], [-1], [1.0])],
)
def test_impossible_tallies_are_refused(tally):
    with pytest.raises(InputError, match="don't add up"):
        Correction.of(tally)
