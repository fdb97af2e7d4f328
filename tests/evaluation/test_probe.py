import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ncekit import InputError, InputWarning
from ncekit.data.labels.examples import Examples
from ncekit.evaluation.intervals import proportion
from ncekit.evaluation.linear import fit_linear
from ncekit.evaluation.splits import make_split


def examples(values, recording=None, start=None, group=None, test=None):
    rows = np.arange(len(values))
    start = np.zeros(len(rows)) if start is None else start
    return Examples(
        values, rows, rows if recording is None else recording, start, start + 1, group, test, rows
    )


@pytest.mark.parametrize(("rows", "width", "classes"), [(500, 20, 5), (30, 80, 3), (200, 10, 2)])
def test_the_probe_is_scikit_learns_standardised_logistic_regression(rows, width, classes):
    rng = np.random.default_rng(0)
    y = np.arange(2 * rows) % classes
    x = (rng.normal(size=(2 * rows, width)) + 0.3 * y[:, None]) @ rng.normal(
        size=(width, width)
    ) + 7
    x[:, 0] = 1
    ours = fit_linear(x[:rows].astype(np.float32), y[:rows], regression=False)
    peer = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9, max_iter=9999))
    expected = peer.fit(x[:rows], y[:rows]).predict_proba(x[rows:])
    np.testing.assert_allclose(ours.predict_proba(x[rows:]), expected, atol=0.01)


@pytest.mark.parametrize("right", [150, 297, 300])
def test_independent_rows_get_wilsons_interval(right):
    ours = proportion(np.arange(300) < right, np.arange(300), 300)
    peer = binomtest(right, 300).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx((peer.low, peer.high), abs=1e-3)


def test_the_interval_covers_when_rows_of_a_recording_are_alike():
    rng, clusters = np.random.default_rng(0), np.arange(20).repeat(100)
    draws = (rng.random(2000) < rng.beta(3, 1, 20)[clusters] for _ in range(400))
    intervals = [proportion(hits, clusters, 2000) for hits in draws]
    assert 0.92 < np.mean([x.low < 0.75 < x.high for x in intervals]) < 0.99


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_no_recording_or_group_is_on_both_sides(seed, grouped):
    rng = np.random.default_rng(seed)
    recording = rng.integers(30, size=200)
    group = recording // 3
    group[0] = (group[0] + 1) % 10  # One recording with two speakers.
    rows = examples(rng.integers(3, size=200), recording, group=group if grouped else None)
    folds = make_split(rows, False, "speaker" if grouped else None, 2).folds
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(200))
    for train, test in folds:
        for unit in [recording, group][: 1 + grouped]:
            assert not set(unit[train]) & set(unit[test])


def test_a_rare_class_is_in_every_folds_training_rows():
    values = np.array([0] * 40 + [1, 1, 2, 2])
    folds = make_split(examples(values), False, None, 2).folds
    assert all(set(values[train]) == {0, 1, 2} for train, _ in folds)


def test_one_long_recording_is_split_by_time_with_a_gap():
    start = np.random.default_rng(0).permutation(200) / 2
    for train, test in make_split(
        examples(np.arange(200) % 2, np.zeros(200, int), start), False, None, 2
    ).folds:
        assert np.abs(start[train, None] - start[test]).min() == 3


def test_groups_override_a_split_that_mixes_them():
    rows = examples(np.arange(40) % 2, group=np.arange(40) // 10, test=np.arange(40) % 5 == 0)
    with pytest.warns(InputWarning, match="speaker on both sides"):
        assert make_split(rows, False, "speaker", 2).method == "4-fold cross-validation by speaker"


def test_classes_that_are_each_one_recording_are_refused():
    with pytest.raises(InputError, match="Each class lies within one recording"):
        make_split(examples(np.arange(30) // 10, np.arange(30) // 10), False, None, 2)
