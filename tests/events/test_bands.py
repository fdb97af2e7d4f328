import numpy as np
import pytest
from detectors import detector, whistles
from sounds import RATE, write

import ncekit
from ncekit.data.labels.annotations import read_annotations
from ncekit.data.labels.table import LabelRequest


@pytest.mark.filterwarnings("ignore:.*apostrophe")
@pytest.mark.parametrize(
    ("name", "unbounded"), [("a.txt", [np.nan] * 2), ("a.selections.txt", [0, RATE / 2])]
)
def test_events_carry_their_classes_frequencies_and_read_back(tmp_path, name, unbounded):
    sound = write(tmp_path / "a.wav", whistles(4, [(0.5, "owl"), (1.5, "=wren<b>"), (3, "owl")]))
    detector(bands={"owl": (612.5, 800)}).save(tmp_path / "detector")
    ncekit.load(tmp_path / "detector").label(sound, tmp_path / name)
    labels = read_annotations(tmp_path / name, LabelRequest("label", background=True), {".wav"})
    order = labels.start.argsort()
    bounds = np.column_stack([labels.table.numbers(x) for x in ("low", "high")])
    assert labels.values[order].tolist() == ["owl", "=wren<b>", "owl"]
    np.testing.assert_array_equal(bounds[order], [[612.5, 800], unbounded, [612.5, 800]])


def test_a_track_has_its_frequencies_as_audacity_writes_them(tmp_path):
    sound = write(tmp_path / "a.wav", whistles(2, [(0.5, "owl")]))
    detector(bands={"owl": (612.5, 800)}).label(sound, tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text().endswith("\towl\n\\\t612.500000\t800.000000\n")
