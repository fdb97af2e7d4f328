"""Data and labels are read once, and passed on."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sounds import cut_in_half, speech, write
from texts import labelled

import ncekit
from ncekit import InputError

QUICK = {"minutes": 0.002, "no_pretrained": True}


@pytest.fixture
def labels(tmp_path, monkeypatch):
    """Each reading of the table warns of its blank row, and each of 0.wav that it is cut short."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{write(Path(f'in/{n}.wav'), speech(0.6, n))},{'ab'[n % 2]}\n" for n in range(9)]
    cut_in_half(Path("in/0.wav"))
    (path := Path("labels.csv")).write_text("".join(["path,label\n", *rows[:8], "in/8.wav,\n"]))
    return path


def readings(job):
    """Return how often the job reads the table, and how often it measures the file."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        job()
    places = Counter(Path(str(x.message).partition(":")[0]).name for x in caught)
    return places["labels.csv"], places["0.wav"]


@pytest.mark.usefixtures("sketchy")
def test_a_probe_reads_its_labels_and_measures_each_file_once(labels, model):
    assert readings(lambda: ncekit.probe("classic", labels, "label")) == (1, 1)
    assert readings(lambda: ncekit.probe(model, labels, "label")) == (1, 1)


@pytest.mark.usefixtures("sketchy")
def test_label_measures_a_file_once_however_it_is_spelled(labels, tmp_path):
    def job():
        assert "trained" in ncekit.label(tmp_path / "in", labels, **QUICK).baselines

    assert readings(job) == (1, 1)


@pytest.fixture
def logs(tmp_path):
    """A folder of three logs that hold their own labels."""
    rng, rows = np.random.default_rng(0), np.arange(800)
    (folder := tmp_path / "logs").mkdir()
    for number in range(3):
        state = rows // 100 % 2
        columns = {"time": rows / 10, "x": rng.normal(state), "label": np.array([*"ab"])[state]}
        pd.DataFrame(columns).to_csv(folder / f"{number}.csv", index=False)
    return folder


@pytest.mark.usefixtures("sketchy")
@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
@pytest.mark.parametrize("given", [".", "0.csv"])
def test_label_reads_a_log_whole_once_for_its_data_and_once_for_its_labels(
    logs, given, monkeypatch
):
    reads, read_bytes = Counter(), Path.read_bytes

    def counting(path):
        reads[path] += 1
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", counting)
    assert "trained" in ncekit.label(logs / given, logs / given, **QUICK).baselines
    assert reads[logs / "0.csv"] == 2


@pytest.mark.usefixtures("sketchy")
@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
def test_label_predicts_as_its_classifier_does_on_reading_the_files_anew(logs, tmp_path):
    pd.read_csv(logs / "1.csv").drop(columns="time")[:60].to_csv(logs / "1.csv", index=False)
    (logs / "00.csv").write_text("nothing\n")
    result = ncekit.label(logs, logs / "0.csv", output=tmp_path / "out", minutes=0)
    written = result.classifier.label(logs, tmp_path / "anew.csv")
    assert (tmp_path / "out/predictions.csv").read_text() == (tmp_path / "anew.csv").read_text()
    assert result.skipped == written.skipped == [str(logs / "00.csv")]
    assert written.recordings == 3


@pytest.mark.usefixtures("sketchy")
@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
def test_a_lone_bad_file_that_only_the_labels_name_is_skipped(labels):
    Path("bad.wav").write_text("not sound")
    labels.write_text(labels.read_text() + "bad.wav,a\n")
    options = {"minutes": 0, "no_pretrained": True}
    assert ncekit.label("in", labels, **options).skipped == ["bad.wav"]
    write(Path("in/0.wav"), speech(0.6, 0))
    with pytest.raises(InputError, match=r"bad\.wav"):
        ncekit.label("in", labels, **options, strict=True)


def test_a_table_of_text_is_read_by_its_lines_and_never_by_the_files_that_it_lists(tmp_path):
    table = pd.DataFrame(labelled(30)).assign(path="notes.txt")
    (tmp_path / "notes.txt").write_text("\n".join(table["text"]))
    table.to_csv(path := tmp_path / "labels.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        assert ncekit.probe("classic", path, "topic").value > 0.6
        table.drop(columns="text").to_csv(path, index=False)
        with pytest.raises(InputError, match="text"):
            ncekit.probe("classic", path, "topic")


@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
@pytest.mark.parametrize("make", [pa.table, pl.DataFrame])
@pytest.mark.parametrize("column", ["path", "text"])
def test_any_library_s_data_frame_gives_what_that_of_pandas_does(labels, make, column):
    paths = {"path": [f"in/{n}.wav" for n in range(1, 9)], "topic": [*"abababab"]}
    table = paths if column == "path" else pd.DataFrame(labelled(30)).to_dict("list")
    frames = pd.DataFrame(table), make(table)
    classifiers = [ncekit.probe("classic", frame, "topic").classifier for frame in frames]
    np.testing.assert_array_equal(*map(lambda x, y: x.predict_proba(y), classifiers, frames))
