"""`label --rate` means what it does in `fit`."""

import numpy as np
import pandas as pd
import pytest
from pictures import write_classes
from sounds import write

import ncekit
from ncekit import InputError

pytestmark = pytest.mark.usefixtures("hasty", "sketchy")


def test_it_gives_times_to_a_log_that_has_none(tmp_path, run):
    times = np.arange(800) / 50
    values = np.sin(times * np.where(times % 4 < 2, 5, 40))
    pd.DataFrame({"x": values}).to_csv(log := tmp_path / "log.csv", index=False)
    rows = [("log.csv", 2 * n, 2 * n + 2, ("slow", "fast")[n % 2]) for n in range(4)]
    labels = pd.DataFrame(rows, columns=["path", "start", "end", "label"])
    labels.to_csv(table := tmp_path / "labels.csv", index=False)
    options = "--rate", 50, "--minutes", 0, "-o", tmp_path / "out"
    assert run("label", log, "--labels", table, *options).status == 0
    found = pd.read_csv(tmp_path / "out/predictions.csv")
    assert found["end"].max() == 16 and found["label"].tolist() == ["slow", "fast"] * 4


def test_it_is_the_rate_that_sound_is_read_at(tmp_path):
    tones = [np.sin(np.arange(4000) * (0.1 + n % 2 / 5 + n / 500)) / 2 for n in range(6)]
    paths = [str(write(tmp_path / f"{n}.wav", x, 16_000)) for n, x in enumerate(tones)]
    labels = pd.DataFrame({"path": paths, "label": [*"ababab"]})
    result = ncekit.label(paths, labels, rate=4000, minutes=0, no_pretrained=True)
    assert result.classifier.predict([x[::4] for x in tones]).tolist() == [*"ababab"]
    assert "4,000 Hz" in result.report


def test_it_is_refused_for_images(tmp_path):
    with pytest.raises(InputError, match="rate is a setting for sound and series"):
        ncekit.label(write_classes(tmp_path, 6), tmp_path, rate=100)
