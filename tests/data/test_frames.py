"""Items and windows are statistics of the frames that they hold."""

import numpy as np
import pandas as pd
import pytest
from seen import classic
from sounds import speech

import ncekit

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")


def moments(frames):
    return np.r_[frames.mean(0), frames.std(0)]


@pytest.mark.parametrize(("window", "hop"), [(0.2, 0.2), (0.5, 0.13), (0.07, 0.3)])
def test_streamed_statistics_equal_numpys(window, hop, shrink, tmp_path):
    model = ncekit.load("classic").set_params(rate=8000).fit(sound := [speech(3)])
    frames = model.transform(sound, per="frame").astype(float)
    shrink("blocks of sound")
    np.testing.assert_allclose(model.transform(sound), [moments(frames)], atol=1e-4)
    model.embed(sound, tmp_path / "a.npz", per="window", window=window, hop=hop)
    found, centres = np.load(tmp_path / "a.npz"), 0.02 * np.arange(len(frames)) + 0.01
    # A frame belongs to the stretch that holds its centre.
    spans = zip(found["start"] - 1e-6, found["end"] - 1e-6, strict=True)
    expected = [moments(frames[(a <= centres) & (centres < b)]) for a, b in spans]
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-4)


def test_windows_are_whole_unless_the_stretch_between_gaps_is_shorter_than_one(tmp_path):
    times = np.r_[0:45, 500:505] / 100
    model = classic(log := pd.DataFrame({"time": times, "a": np.sin(9 * times)}))
    model.embed(log, tmp_path / "a.npz", per="window", window=0.2, hop=0.1)
    found = np.load(tmp_path / "a.npz")
    spans = np.c_[found["start"], found["end"]]
    np.testing.assert_allclose(spans, [[0, 0.2], [0.1, 0.3], [0.2, 0.4], [5, 5.05]])
