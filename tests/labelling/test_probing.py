import json
import shutil

import numpy as np
import polars as pl
import pytest
import soundfile
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sounds import RATE, cut_in_half, speech, write
from stored import STORED

import ncekit
from ncekit import InputError, InputWarning

pytestmark = pytest.mark.usefixtures("hasty")


@pytest.fixture
def table(corpus):
    return pl.read_csv(corpus / "labels.csv").with_columns(path=f"{corpus}/" + pl.col("path"))


@pytest.fixture
def stretches(tmp_path):
    """Three recordings in which speech and hiss take turns, two seconds each."""
    rng, rows = np.random.default_rng(0), []
    for number in range(3):
        parts = [
            speech(2, rng.integers(99)) if n % 2 else rng.normal(0, 0.05, 2 * RATE)
            for n in range(6)
        ]
        path = str(write(tmp_path / f"{number}.wav", np.concatenate(parts)))
        rows += [(path, 2 * n, 2 * n + 2, ("hiss", "speech")[n % 2]) for n in range(6)]
    return pl.DataFrame(rows, ["path", "start", "end", "sound"], orient="row")


def test_a_classifier_labels_the_rest_and_survives_saving(model, corpus, tmp_path):
    result = ncekit.probe(model, corpus / "labels.csv", target="word", group="speaker")
    assert result.interval[0] < result.value <= result.interval[1]
    assert result.value > result.baselines["untrained"] > result.baselines["classic"]
    rest = sorted((corpus / "recordings").glob("*_3.wav"))
    result.classifier.save(tmp_path)
    loaded = ncekit.load(tmp_path)
    assert np.mean(loaded.predict(rest) == [path.name[:6] for path in rest]) > 0.85
    np.testing.assert_allclose(
        loaded.predict_proba(rest), result.classifier.predict_proba(rest), atol=1e-5
    )


def test_the_untrained_baseline_is_the_network_before_its_first_step(table):
    model = ncekit.CPC(steps=1, learning_rate=1e-12, width=32).fit(list(table["path"][:16]))
    result = ncekit.probe(model, table, "word")
    assert (result.value, result.helped != "yes") == (result.baselines["untrained"], True)


def test_test_rows_are_never_trained_on(model, table):
    """The test rows have wrong labels, so only a probe that had seen them could get them right."""
    test = pl.col("path").str.ends_with("_1.wav")
    wrong = table.with_columns(
        split=pl.when(test).then(pl.lit("test")).otherwise(pl.lit("train")),
        word=pl.when(test).then(pl.col("word").shift(2, fill_value="masilo")).otherwise("word"),
    )
    assert ncekit.probe(model, wrong, "word").value < 0.1


@pytest.mark.parametrize(
    ("options", "rows"), [({}, 6), ({"per": "window", "window": 0.5}, 24), ({"per": "frame"}, 600)]
)
def test_predict_defaults_to_the_unit_that_was_probed(model, stretches, options, rows):
    result = ncekit.probe(model, stretches, "sound", **options)
    labels = result.classifier.predict(stretches["path"][0])
    assert result.value > 0.9
    assert np.mean(labels == np.tile(["hiss", "speech"], 3).repeat(rows // 6)) > 0.9


def test_a_frame_classifier_averages_over_an_item_and_not_the_reverse(stretches, table):
    classifier, clip = (
        ncekit.probe("classic", stretches, "sound", per="frame").classifier,
        [speech(1)],
    )
    expected = classifier.predict_proba(clip).mean(0, keepdims=True)
    np.testing.assert_allclose(classifier.predict_proba(clip, per="item"), expected, atol=1e-6)
    with pytest.raises(InputError, match="was probed on items"):
        ncekit.probe("classic", table, "word").classifier.predict(clip, per="frame")


def test_a_continuous_target_is_a_regression(model, table, tmp_path):
    levels = [20 * np.log10(soundfile.read(path)[0].std()) for path in table["path"]]
    result = ncekit.probe(model, table.with_columns(level=pl.Series(levels)), "level")
    result.classifier.save(tmp_path)
    assert (result.metric, result.baselines["classic"] > 0.8) == ("r2", True)
    assert np.abs(ncekit.load(tmp_path).predict(table) - levels).mean() < 0.5 * np.std(levels)


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(10), RidgeClassifier()])
def test_any_estimator_predicts_but_is_never_pickled(model, table, tmp_path, estimator):
    classifier = ncekit.probe(model, table, "word", estimator=estimator).classifier
    assert np.mean(classifier.predict(table) == table["word"].to_numpy()) > 0.3
    with pytest.raises(InputError, match="without pickle"):
        classifier.save(tmp_path)


def test_a_users_logistic_regression_is_saved_as_weights(stretches, tmp_path):
    classifier = ncekit.probe(
        "classic", stretches, "sound", estimator=LogisticRegression()
    ).classifier
    classifier.save(tmp_path / "c")
    got, expected = (
        x.predict_proba([speech(1)]) for x in (ncekit.load(tmp_path / "c"), classifier)
    )
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_labelled_file_that_fails_to_decode_is_skipped(table, tmp_path):
    broken = str(cut_in_half(write(tmp_path / "broken.flac", speech(9))))
    more = pl.concat([table.head(1).with_columns(path=pl.lit(broken)), table])
    with pytest.warns(InputWarning, match="broken.flac"):
        result = ncekit.probe("classic", more, "word")
    assert (result.skipped, np.sum(result.confusion.counts)) == ([broken], len(table))


def test_times_in_the_wrong_unit_are_named(stretches):
    with pytest.raises(InputError, match=r"row 2, column start.*past the end"):
        ncekit.probe("classic", stretches.with_columns(pl.col("start", "end") * 1000), "sound")


def test_times_within_the_source_of_each_clip_are_no_stretches(table):
    cut = table.with_columns(start_time=pl.lit(300), end_time=pl.lit(301))
    with pytest.warns(InputWarning, match="took start_time|aren't times within") as caught:
        result = ncekit.probe("classic", cut, "word")
    assert "covers its whole recording" in str(caught[-1].message)
    assert result.confusion == ncekit.probe("classic", table, "word").confusion


def test_labels_too_short_for_a_frame_are_named(stretches):
    point = stretches.head(1).with_columns(start=pl.lit(1.002), end=pl.lit(1.003))
    with pytest.warns(InputWarning, match=r"left out 1 of 19 labels.*row 1\b"):
        ncekit.probe(
            "classic", pl.concat([point, stretches], how="vertical_relaxed"), "sound", per="frame"
        )


def test_an_old_probe_that_chose_another_source_still_reports_that_one(tmp_path):
    old = shutil.copytree(STORED / "format-1/detector", tmp_path / "old")
    metrics = json.loads((old / "metrics.json").read_text("utf-8"))
    [probe] = metrics["probes"]
    tradeoff = {"thresholds": [0.25], "recall": [0.77], "false_alarms_per_hour": [31.5]}
    probe["detection"]["tradeoffs"]["classic"] = tradeoff
    kept = probe["detection"] | {"threshold": 0.125, "tradeoffs": {"its title": tradeoff}}
    score = probe["scores"]["classic"]
    probe["choice"] = {"kept": "classic", "score": score, "validated": True, "detection": kept}
    (old / "metrics.json").write_text(json.dumps(metrics), "utf-8")
    ncekit.load(old).save(tmp_path / "new")
    page = (tmp_path / "new/report.html").read_text("utf-8")
    assert "At a threshold of 0.125" in page and "<td>77%</td><td>31.5</td>" in page
