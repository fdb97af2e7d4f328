"""Data and labels are read once, and passed on."""

import warnings
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from sounds import cut_in_half, speech, write
from texts import labelled

import ncekit
from ncekit import InputError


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
def test_label_measures_a_file_again_only_to_predict_however_it_is_spelled(labels, tmp_path):
    options = {"minutes": 0, "no_pretrained": True}
    assert readings(lambda: ncekit.label(tmp_path / "in", labels, **options)) == (1, 2)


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
