"""Each class has its own probability and threshold, and every output of a detector uses them."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sounds import write
from stored import STORED

import ncekit

RATE, LENGTH = 8000, 0.4
PITCHES = {"wren": 2500, "owl": 600, "": 650}
"""The unmarked call is nearly an owl's."""


def night(calls, seed, seconds=10):
    """Hiss, with a tone for each (start, label, loudness)."""
    rng, times = np.random.default_rng(seed), np.arange(round(LENGTH * RATE)) / RATE
    sound = rng.normal(0, 0.01, seconds * RATE)
    for start, label, loudness in calls:
        tone = np.sin(2 * np.pi * PITCHES[label] * rng.uniform(0.97, 1.03) * times)
        sound[round(start * RATE) :][: len(times)] += loudness * tone
    return sound.astype("f4")


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    """Wrens are faint or loud, and the two classes never call at once."""
    folder, rows = tmp_path_factory.mktemp("nights"), []
    kinds = [("owl", 0.2), ("", 0.2), ("wren", 0.008), ("wren", 0.1)] * 2
    for number in range(5):
        calls = [(1 + n, *x) for n, x in enumerate(kinds)]
        path = str(write(folder / f"{number}.wav", night(calls, number), RATE))
        rows += [(path, start, start + LENGTH, label) for start, label, _ in calls if label]
    return pd.DataFrame(rows, columns=["path", "start", "end", "label"])


def probe(marks, **options):
    return ncekit.probe("classic", marks, background=True, window=LENGTH, **options)


@pytest.fixture(scope="module")
def result(marks, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCEKIT_CACHE", str(tmp_path_factory.mktemp("kept")))
        return probe(marks)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Each has both classes at once, at random loudness, so that some lie near the thresholds."""
    folder, rng = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    for number, (owl, wren) in enumerate(10 ** rng.uniform([-2, -3.2], [-0.5, -1.3], (40, 2))):
        sound = night([(1.3, "owl", owl), (1.3, "wren", wren)], 100 + number, 3)
        write(folder / f"{number}.wav", sound, RATE)
    return folder


def table(detector, data, path, **options):
    detector.label(data, path, **options)
    return pd.read_csv(path)


LINEAR = LogisticRegression(C=0.1)


@pytest.mark.parametrize("estimator", [None, LINEAR, make_pipeline(StandardScaler(), LINEAR)])
def test_two_calls_at_once_take_nothing_from_each_other(marks, estimator):
    detector = probe(marks, estimator=estimator, threshold=0.7).classifier
    calls = [(1, "owl", 0.2), (1, "wren", 0.1)]
    sounds = [night(x, 9, 3) for x in (calls, calls[:1], calls[1:], [])]
    assert list(detector.predict(sounds)) == ["owl;wren", "owl", "wren", "background"]
    together, owl, wren, _ = detector.predict_proba(sounds)
    assert together[1] > owl[1] - 0.15 and together[2] > wren[2] - 0.15 and sum(together[1:]) > 1.5


def test_the_thresholds_that_are_shown_are_stored_and_exported(result, tmp_path):
    shown = {name: x.threshold for name, x in result.classes.items()}
    result.classifier.save(tmp_path / "detector")
    (loaded := ncekit.load(tmp_path / "detector")).export(tmp_path / "detector.onnx")
    notes = json.loads(onnx.load(tmp_path / "detector.onnx").metadata_props[0].value)
    assert shown == loaded.thresholds_ == notes["thresholds"]
    assert loaded.threshold_ == result.detection.threshold == shown["wren"] < shown["owl"]
    page = (tmp_path / "detector.report.html").read_text("utf-8")
    assert all(f"<td>{x:g}</td>" in page for x in shown.values())


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_events_items_windows_and_counts_agree(result, clips, tmp_path, threshold):
    detector = result.classifier
    every = table(detector, clips, tmp_path / "all.csv", threshold=0)
    least = threshold or every["label"].map(detector.thresholds_)
    expected = every[every["probability"] >= least].reset_index(drop=True)
    assert len(expected) != (every["probability"] >= detector.threshold_).sum()
    events = table(detector, clips, tmp_path / "events.csv", threshold=threshold)
    pd.testing.assert_frame_equal(events, expected)

    pairs = set(zip(events["path"], events["label"], strict=True))
    for per in ("item", "window", "frame"):
        rows = table(detector, clips, tmp_path / f"{per}.csv", per=per, threshold=threshold)
        named = {(x.path, name) for x in rows.itertuples() for name in x.label.split(";")}
        assert {x for x in named if x[1] != "background"} <= pairs
        reached = (
            (path, name)
            for name, own in detector.thresholds_.items()
            for path in rows["path"][rows[f"p_{name}"] >= (threshold or own)]
        )
        assert set(reached) == pairs
        assert set(rows["label"]) == {"background", "owl", "wren", *["owl;wren"] * (per == "item")}

    totals = ncekit.count(detector, clips, threshold=threshold).totals
    assert {x.label: x.count for x in totals} == events["label"].value_counts().to_dict()
    recalls = [None if threshold else x.recall for x in result.classes.values()]
    assert [x.recall for x in totals] == recalls


def test_the_lowest_threshold_for_all_classes_is_not_the_one_that_was_measured(result, clips):
    counted = ncekit.count(result.classifier, clips, threshold=result.classifier.threshold_)
    assert [x.estimate for x in counted.totals] == [None, None]


def test_a_threshold_that_is_given_is_the_one_that_is_shown_and_scored(marks):
    result = probe(marks, threshold=1)
    assert result.classifier.thresholds_ == {"owl": 1, "wren": 1}
    assert (result.classes["owl"].threshold, result.classes["owl"].recall) == (1, 0)
    assert "under 25% of the marks of owl" in result.detection.describe()


def test_an_early_detector_keeps_one_threshold_and_one_class_a_row():
    detector = ncekit.load(STORED / "format-1/frame-detector")
    times = np.arange(800) / RATE
    notes = sum(0.1 * np.sin(2 * np.pi * times * (x + 2000 * times)) for x in (700, 2300))
    sound = night([], 0, 1) + np.pad(notes, 3600)
    assert detector.thresholds_ == {"high": 0.91, "low": 0.91}
    assert {x.label for x in detector.events([sound])} == {"high", "low"}
    assert detector.predict([sound])[0] in ("high", "low")
    assert detector.predict_proba([sound]).sum() == pytest.approx(1)
