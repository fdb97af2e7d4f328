import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from ncekit.data.frames import Block
from ncekit.evaluation.splits import make_timeline
from ncekit.events.scoring import EventScorer, Matching, Ranking
from ncekit.labelling import peaks
from ncekit.labelling.peaks import EVENT, find_events


def events(starts, probabilities=0, recordings=0, length=1.0):
    made = np.zeros(len(starts), EVENT)
    made["start"], made["end"] = starts, np.add(starts, length)
    made["probability"], made["recording"] = probabilities, recordings
    return made


def timeline(marks, count=1, groups=None):
    return make_timeline(np.full(count, 1e3), marks, marks["recording"], groups, None, "site", 2.0)


def scorer(marks, *matching):
    return EventScorer(marks, timeline(marks), Matching(*matching), ["night"], ["owl"])


def precision(found, marks, *matching):
    return scorer(marks, *matching).average_precision(found).value


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_scikit_learns_and_misses_count(seed):
    rng = np.random.default_rng(seed)
    starts, true = 3.0 * np.arange(200), rng.random(200) < 0.2
    scores = (rng.random(200) + 0.4 * true) / 2
    found, expected = events(starts + 0.3, scores), average_precision_score(true, scores)
    assert precision(found, events(starts[true])) == pytest.approx(expected)
    [own] = scorer(events(starts[true])).details({"": found}).classes.values()
    assert own.average_precision == pytest.approx(expected)
    twice = np.append(starts[true], 700 + 3.0 * np.arange(true.sum()))
    assert precision(found, events(twice)) == pytest.approx(expected / 2)


def test_ties_repeats_and_sprawl_earn_nothing():
    marks = events([10.0, 20.0])
    assert precision(events([10, 20, 30, 40], 0.5), marks) == pytest.approx((1 / 3 + 2 / 4) / 2)
    assert precision(events([10, 10.1, 20], [0.9, 0.8, 0.7]), marks) == pytest.approx(5 / 6)
    assert precision(events([0], 1, length=30), marks) == 0


def test_the_threshold_parts_the_hits_from_the_false_alarms():
    ranking = Ranking.of(events([10, 20, 30], [0.9, 0.31, 0.3]), events([10.0, 20.0]), Matching())
    assert 0.3 < ranking.best_threshold(2) <= 0.31


@pytest.mark.parametrize("seed", range(10))
def test_events_never_touch_and_a_threshold_only_chooses_among_them(seed, monkeypatch):
    track = np.convolve(np.random.default_rng(seed).random(900) ** 8, np.hanning(9), "same") / 4

    def found(least, size):
        firsts = range(0, 900, size)
        blocks = (Block(0, n, track[n : n + size, None], n == 0, n == firsts[-1]) for n in firsts)
        return find_events(blocks, 0.5, 6, least)

    every = found(0, 900)
    assert (every["start"][1:] > every["end"][:-1]).all()
    assert every["probability"].max() == np.float32(track.max())
    monkeypatch.setattr(peaks, "PIECE", 20)
    for least in (0, 0.05, 0.2):
        np.testing.assert_array_equal(found(least, 7), every[every["probability"] >= least])


def test_a_plateau_is_one_event_with_its_own_ends():
    track = np.repeat([0, 0.9, 0.7, 0.8, 0, 0.6, 0], 10)[:, None]
    got = find_events([Block(0, 100, track, True, True)], 0.1, 3, 0.5)
    np.testing.assert_allclose([x[2:] for x in got.tolist()], [(11, 14, 0.9), (15, 16, 0.6)])


@pytest.mark.parametrize("count", [1, 2, 9])
def test_no_fold_trains_near_what_it_tests(count):
    marks = events(np.tile(np.arange(50, 1000, 100.0), count), 0, np.arange(count).repeat(10))
    line = timeline(marks, count)
    places = (line.offsets[:, None] + np.arange(0, 1000, 0.5)).ravel()
    assert set(line.fold(line.places(marks))) == set(range(line.count))
    for fold in range(line.count):
        tested, trained = places[line.fold(places) == fold], places[line.trains(fold, places)]
        if count > 1:
            assert not set(tested // 1001) & set(trained // 1001)
        else:
            assert np.abs(tested[:, None] - trained).min() >= 2


@pytest.mark.parametrize("overlap", [0, 0.3])
def test_merging_and_splitting_both_cost(overlap):
    marks = events([10.0, 11.1, 20])
    merged = np.append(events([10], 0.9, length=2.1), events([20], 0.8))
    assert precision(merged, marks, overlap) == pytest.approx(2 / 3)
    split = np.append(events([10, 10.55], 0.9, length=0.45), events([11.1, 20], 0.8))
    assert precision(split, marks, overlap) == pytest.approx((1 / 2 + 2 / 3 + 3 / 4) / 3)


@pytest.mark.parametrize(("shift", "most"), [(0.2, 0.66), (0.5, 0.33), (0.9, 0.05)])
def test_the_overlap_decides_what_is_a_hit(shift, most):
    marks = events([10.0, 20.0])
    found = events(marks["start"] + shift, 0.9)
    assert [precision(found, marks, x) for x in (0, most, most + 0.01)] == [1, 1, 0]
    assert precision(events(marks["end"], 0.9), marks, 0) == 0


def test_precision_and_recall_come_from_marks_that_did_not_choose_the_threshold():
    """The best threshold on all the marks is perfect, and only the faintest mark reveals it."""
    starts = 100.0 * np.arange(1, 6)
    found = events([*starts, 150], [0.9, 0.9, 0.9, 0.9, 0.2, 0.1])
    [own] = scorer(events(starts)).details({"": found}).classes.values()
    assert 0.1 < own.threshold <= 0.2
    assert (own.average_precision, own.recall) == (1, 0.8)


def threshold_of_wren(hits, alarms, misses=0):
    """Beside 60 owls, whose hits from 0.9 up lie above 60 false alarms at 0.7."""
    probabilities = [*[0.9] * 60, *hits, *[0] * misses, *[0.7] * 60, *alarms]
    found = events(2.0 * np.arange(1, len(probabilities) + 1), probabilities, length=0.5)
    count = 60 + len(hits) + misses
    found["kind"][60:count] = found["kind"][count + 60 :] = 1
    marks, found = found[:count], found[found["probability"] > 0]
    made = EventScorer(marks, timeline(marks), Matching(), ["night"], ["owl", "wren"])
    thresholds = made.thresholds(found)
    assert 0.7 < thresholds["owl"] < 0.9
    return "common" if thresholds["wren"] == thresholds["owl"] else thresholds["wren"]


def test_a_few_marks_that_are_clear_of_false_alarms_move_their_classs_threshold():
    assert 0.02 < threshold_of_wren([0.2, 0.3, 0.4], [0.02]) <= 0.2
    assert 0.01 < threshold_of_wren([0.2, 0.3, 0.4], []) <= 0.2
    assert 0.92 < threshold_of_wren([0.98, 0.99], [0.92, 0.91, 0.9]) <= 0.98


def test_a_class_keeps_the_common_threshold_unless_its_marks_clearly_ask_for_another():
    assert threshold_of_wren([], [0.1], misses=3) == "common"
    assert threshold_of_wren([0.95, 0.96, 0.97, 0.05], [0.1, 0.2], misses=1) == "common"


def test_a_class_that_is_hardly_ever_found_does_not_flood_the_events():
    assert threshold_of_wren([0.01] * 3, np.linspace(0.02, 0.5, 200), misses=7) == "common"


@pytest.mark.parametrize("seed", range(5))
def test_tallies_add_up_to_what_was_checked(seed):
    rng = np.random.default_rng(seed)
    starts, owners = 10.0 * np.arange(1, 99), rng.integers(0, 3, 98)
    marked, said = rng.random((2, 98)) < 0.5
    marks, found = (events(starts[x], 0.9, owners[x]) for x in (marked, said))
    checked = events([5.0, 5.0, 5.0, 205.0], 0, [0, 1, 2, 2], length=400)
    with pytest.warns(UserWarning, match="outside the checked time"):
        line = make_timeline(np.full(3, 1e3), marks, owners[marked], None, None, "", 2, checked)
    tally = EventScorer(marks, line, Matching(), [], ["owl"], 0.5).tallies(found)["owl"]
    inside = starts < np.where(owners == 2, 605, 405)
    expected = [(x & inside).sum() for x in (marked, marked & said, said & ~marked)]
    assert [sum(x) for x in vars(tally).values()] == pytest.approx([*expected, 1400 / 3600])


@pytest.mark.parametrize("seconds", [1.0, 5.0, 60.0])
def test_every_fold_of_one_recording_trains_and_keeps_its_gap(seconds):
    starts = seconds * np.sort(np.random.default_rng(0).uniform(0, 0.99, 50) ** 4)
    marks = events(starts, length=seconds / 1000)
    line = make_timeline(np.array([seconds]), marks, marks["recording"], None, None, "", 2.0)
    places = np.linspace(0, seconds, 2000)
    for fold in range(line.count):
        tested, trained = places[line.fold(places) == fold], places[line.trains(fold, places)]
        assert np.abs(tested[:, None] - trained).min(initial=np.inf) >= line.gap
        assert line.trains(fold, line.places(marks)).any()


def test_a_split_stands_where_only_its_test_part_is_checked():
    marks, checked = events([10.0] * 4, 0, range(4)), events([0.0, 0], 0, [2, 3], length=50)
    test = np.arange(4) > 1
    with pytest.warns(UserWarning, match="2 marks lie outside"):
        line = make_timeline(np.full(4, 50.0), marks, np.arange(4), None, test, "", 2, checked)
    assert (line.count, line.tested) == (1, [2, 3])
