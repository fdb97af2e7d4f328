"""Detectors from marks on a trained model's features, mostly by the head that scores windows."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from sounds import RATE, TINY, contents, cut_in_half, field, speech, write

import ncekit
from ncekit import InputError, InputWarning
from ncekit.cpc.encoder import CPCEncoder
from ncekit.encoders import store
from ncekit.events import windows


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Three recordings with a label track for each."""
    folder = tmp_path_factory.mktemp("site")
    for seed in range(3):
        sound, starts = field(15, seed)
        write(folder / f"{seed}.flac", sound)
        (folder / f"{seed}.txt").write_text("".join(f"{x}\t{x + 0.3}\twhistle\n" for x in starts))
    return folder


@pytest.fixture(scope="module")
def detector(saved, site, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCEKIT_CACHE", str(tmp_path_factory.mktemp("kept")))
        return probe(ncekit.load(saved), site).classifier


def probe(model, labels, **options):
    return ncekit.probe(model, labels, "label", background=True, **options)


def assert_finds(classifier, seed=9):
    sound, starts = field(20, seed)
    events = classifier.events([sound])
    assert [x.probability for x in events] == sorted((x.probability for x in events), reverse=True)
    np.testing.assert_allclose(sorted(x.start + x.end for x in events), 2 * starts + 0.3, atol=0.25)


def test_one_marked_class_is_enough(model, site, tmp_path):
    result = probe(model, site)
    assert (result.metric, result.value, result.detection.recall) == ("average_precision", 1, 1)
    assert result.interval[0] < 0.9
    assert result.detection.hours == pytest.approx(45 / 3600)
    result.classifier.save(tmp_path)
    assert ncekit.load(tmp_path).threshold_ == result.detection.threshold
    assert_finds(ncekit.load(tmp_path))
    assert list(result.classifier.predict([speech(4), field(4)[0]])) == ["background", "whistle"]


def test_marks_at_random_make_no_detector(model, site):
    starts = np.random.default_rng(0).uniform(0, 14, 15)
    paths = [str(site / f"{n % 3}.flac") for n in range(15)]
    marks = pd.DataFrame({"path": paths, "start": starts, "end": starts + 0.3, "label": "x"})
    result = probe(model, marks)
    assert (result.value < 0.3, result.helped != "yes") == (True, True)


def test_points_in_one_recording_are_enough(model, tmp_path):
    sound, starts = field(40)
    write(tmp_path / "night.wav", sound)
    (tmp_path / "Labels.txt").write_text("".join(f"{x + 0.15}\t{x + 0.15}\t\n" for x in starts))
    result = probe(model, tmp_path / "Labels.txt", window=0.3)
    assert result.value > 0.9
    assert_finds(result.classifier)


def test_a_thinned_background_still_makes_a_detector(model, site, monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOWS", 150)
    assert_finds(probe(model, site).classifier)


def test_an_event_scores_alike_in_the_first_second_and_much_later(detector):
    call = field(4)[0][RATE - 4000 : 3 * RATE]
    sound = np.concatenate([call, np.tile(speech(20, 3), 15), call])
    first, last = sorted(detector.events([sound]), key=lambda x: x.start)
    assert last.start - first.start == pytest.approx(302.5, abs=0.05)
    assert first.probability == pytest.approx(last.probability, abs=0.03)


@pytest.mark.filterwarnings("ignore:.*of another kind")
@pytest.mark.parametrize(
    ("name", "form"), [("out", "audacity"), ("out", "raven"), ("all.selections.txt", None)]
)
def test_what_predict_writes_probe_reads(model, detector, site, tmp_path, name, form):
    files = [*sorted(site.glob("*.flac")), write(tmp_path / "none.wav", speech(3))]
    for file in files[:-1]:
        shutil.copy(file, tmp_path)
    written = detector.label(tmp_path, tmp_path / name, format=form)
    assert (written.rows, written.recordings) == (12, 4)
    result = probe(model, tmp_path / name)
    assert (result.value, round(3600 * result.detection.hours)) == (1, 48 if form else 45)
    output = tmp_path / name
    (next(output.iterdir()) if form else output).write_text("corrected")
    with pytest.raises(InputError, match="may hold your work"):
        detector.label(tmp_path, tmp_path / name, format=form)


def test_a_table_of_events_is_ranked_and_follows_the_threshold(detector, site, tmp_path):
    detector.label(sorted(site.glob("*.flac")), tmp_path / "all.csv", threshold=0)
    every = pd.read_csv(tmp_path / "all.csv")
    assert list(every) == ["path", "start", "end", "label", "probability"]
    assert every["probability"].is_monotonic_decreasing
    assert (every["probability"] >= detector.threshold_).sum() == 12 < len(every)
    detector.label([speech(2)], tmp_path / "none.csv")
    assert list(pd.read_csv(tmp_path / "none.csv")) == list(every)


def test_a_second_round_embeds_only_what_changed(model, site, hasty, tmp_path, monkeypatch):
    site, embedded, blocks = shutil.copytree(site, tmp_path / "site"), [], CPCEncoder.blocks
    first = probe(model, site)

    def counted(self, recordings, *arguments, **options):
        embedded.extend(Path(x.name).name for x in recordings)
        return blocks(self, recordings, *arguments, **options)

    monkeypatch.setattr(CPCEncoder, "blocks", counted)
    os.utime(site / "1.flac", (0, 0))
    assert probe(model, site).detection == first.detection
    assert not embedded
    write(site / "1.flac", soundfile.read(site / "1.flac")[0] / 2)
    probe(model, site)
    assert embedded == ["1.flac"] * 2


def test_a_full_or_unwritable_cache_changes_no_result(model, site, hasty, kept, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 400_000)
    first = probe(model, site).detection
    assert 0 < sum(map(len, contents(kept).values())) < 410_000
    monkeypatch.setenv("NCEKIT_CACHE", str(site / "0.txt/below"))
    assert probe(model, site).detection == first


def test_a_marked_file_that_fails_to_decode_is_skipped(model, site, hasty, tmp_path):
    site = shutil.copytree(site, tmp_path / "site")
    cut_in_half(site / "1.flac")
    with pytest.warns(InputWarning, match=r"1\.flac"):
        result = probe(model, site)
    assert (len(result.skipped), round(3600 * result.detection.hours)) == (1, 30)


@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
def test_faults_in_a_dated_log_are_found(no_monitor, tmp_path):
    rows, rng = np.arange(4000), np.random.default_rng(0)
    fault = rows % 400 // 20 == 10
    flow = np.sin(rows / 4) + rng.normal(0, np.where(fault, 1, 0.05))
    when = pd.date_range("2024-05-01", periods=4000, freq="1min")
    log = pd.DataFrame({"when": when, "flow": flow, "label": np.where(fault, "shaking", "")})
    result = probe(ncekit.CPC(steps=20, **TINY).fit(log), log)
    result.classifier.label(log, tmp_path / "found.csv")
    found = pd.read_csv(tmp_path / "found.csv", parse_dates=["timestamp"])[
        "timestamp"
    ].sort_values()
    assert np.abs(found.to_numpy() - when[200::400]).max() <= pd.Timedelta("8min")


def test_the_commands_do_the_loop(run, model_folder, site, tmp_path):
    probed = run(
        "probe", model_folder, site, "--target", "label", "--background", "-o", tmp_path / "d"
    )
    assert "false alarms an hour" in probed.out
    assert "Recall against false alarms" in (model_folder / "report.html").read_text("utf-8")
    found = run("predict", tmp_path / "d", site / "0.flac", "-o", tmp_path / "0.txt", "--json")
    assert found.json["rows"] == len((tmp_path / "0.txt").read_text().splitlines()) == 4
    assert run("export", tmp_path / "d", "-o", tmp_path / "d.onnx", "--json").json["cost"] > 0
    assert "add --background" in run("probe", model_folder, site, "--target", "label").err


def test_a_call_inside_a_chorus_is_learned_as_well_as_the_chorus(model, tmp_path):
    """The marks add up to more than the recordings' length, and still leave some unmarked."""
    for seed in range(3):
        sound, starts = field(15, seed)
        time = np.arange(len(sound)) / RATE
        write(tmp_path / f"{seed}.wav", sound + 0.1 * np.sin(1900 * time) * (time < 14))
        rows = [(0, 14, "hum"), (0, 13.9, "hum"), *((x, x + 0.3, "whistle") for x in starts)]
        (tmp_path / f"{seed}.txt").write_text("".join(f"{a}\t{b}\t{c}\n" for a, b, c in rows))
    with pytest.warns(InputWarning, match="3 of 18 marks.*merged"):
        classifier = probe(model, tmp_path).classifier
    assert list(classifier.classes_) == ["background", "hum", "whistle"]
    events = classifier.events(tmp_path / "2.wav", threshold=0.2)
    found = sorted((x.start + x.end) / 2 for x in events if x.label == "whistle")
    np.testing.assert_allclose(found, starts + 0.15, atol=0.15)
