"""The table that `label` writes: each class's probability, the text, and the user's own labels."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sounds import write
from texts import labelled

import ncekit

pytestmark = [
    pytest.mark.filterwarnings("ignore::ncekit.InputWarning"),
    pytest.mark.usefixtures("hasty"),
]
QUICK = {"minutes": 0, "no_pretrained": True}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_label_stands_against_the_classifier_and_lines_are_written_as_text(shrink):
    shrink("pieces of predictions")
    lines = labelled(90)
    texts = [f"{x} {n}" for n, x in enumerate(lines["text"])]
    texts[-1], texts[-2] = "=1+1 sailor", 'a  "whale",\nfloats'
    topics = ["school", *lines["topic"][1:30]]
    pl.DataFrame({"text": texts}).write_csv("data.csv")
    table = pl.DataFrame({"text": texts[:30], "label": topics})
    result = ncekit.label("data.csv", table, output="out", **QUICK)
    found = pl.read_csv("out/predictions.csv")
    assert found["given"].to_list() == [True] * 30 + [False] * 60
    assert found["label"][:30].to_list() == topics
    assert found["text"].to_list() == [*texts[:-1], "'=1+1 sailor"]
    assert result.predictions["text"].to_pylist() == texts
    probabilities = found.select("p_farm", "p_school", "p_sea").to_numpy()
    assert np.allclose(probabilities, result.classifier.predict_proba(texts), atol=1e-5)
    named = np.searchsorted(["farm", "school", "sea"], found["label"])
    assert np.allclose(probabilities[np.arange(90), named], found["probability"])


def test_a_window_has_the_label_that_covers_most_of_it(shrink):
    shrink("pieces of predictions")
    times = np.arange(8 * 8000) / 8000
    for name in "ab":
        write(Path(f"{name}.wav"), 0.3 * np.sin(times * np.where(times < 4, 2000, 6000)), 8000)
    marks = [("a.wav", 0.0, 2.6, "low"), ("a.wav", 3.0, 4.0, "high"), ("a.wav", 5.7, 8.0, "high")]
    table = pl.DataFrame(marks, ["path", "start", "end", "label"], orient="row")
    found = pl.from_arrow(ncekit.label(["a.wav", "b.wav"], table, window=1, **QUICK).predictions)
    assert found["given"].to_list() == [1, 1, 1, 1, 0, 0, 1, 1] + [0] * 8
    assert found["label"][:4].to_list() == ["low", "low", "low", "high"]


def test_images_in_an_array_are_given_by_their_row():
    rng = np.random.default_rng(0)
    np.save("all.npy", rng.integers(0, 255, (12, 16, 16, 3), np.uint8))
    table = pl.DataFrame({"path": "all.npy", "row": [7, 2, 3, 9], "label": ["a", "b", "a", "b"]})
    found = pl.from_arrow(ncekit.label("all.npy", table, kind="image", **QUICK).predictions)
    assert found.filter("given").select("row", "label").rows() == sorted(table[:, 1:].rows())


def test_a_class_may_have_a_long_name_and_many_classes_get_no_columns():
    texts = [f"word{n % 101} other{n % 101} {n}" for n in range(303)]
    for count, columns in ((2, 2), (101, 0)):
        names = [f"{'long ' * 40}{n % count}" for n in range(303)]
        table = pl.DataFrame({"text": texts, "label": names})
        found = ncekit.label(table.drop("label"), table[:202], **QUICK).predictions
        assert sum(x.startswith("p_") for x in found.column_names) == columns
