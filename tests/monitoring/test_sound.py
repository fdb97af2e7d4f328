"""The monitor of sound, and the stretches that stand out in its scores."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from sounds import speech, write

import ncekit


def test_a_tone_stands_out_in_speech(model, corpus, tmp_path):
    files = sorted((corpus / "recordings").rglob("*.*"))[::8]
    sound = np.concatenate([soundfile.read(file)[0] for file in files])
    sound[40_000:48_000] = 0.3 * np.sin(np.arange(8000))
    first = model.write_surprise([sound], tmp_path / "s.npz").stretches[0]
    assert first.start < 5.1 and first.end > 5.9 and first.end - first.start < 4
    page = (tmp_path / "s.npz.html").read_text(encoding="utf-8")
    assert "<svg" in page and "in a thousand" in page


def test_the_table_has_the_surprise_of_each_frame_of_the_files_that_can_be_read(model, no_gallery):
    files = [write(Path(f"{n}.wav"), speech(1 + n, n)) for n in range(2)]
    Path("bad.wav").touch()
    with pytest.warns(ncekit.InputWarning, match="bad.wav"):
        result = model.write_surprise([files[0], "bad.wav", files[1]], "s.npz")
    table = np.load("s.npz")
    assert result.skipped == ["bad.wav"] and list(table) == ["path", "time", "surprise"]
    np.testing.assert_allclose(table["surprise"], model.surprise(files), atol=1e-4)
    np.testing.assert_allclose(table["time"][[0, 49, 50]], [0.01, 0.99, 0.01])


def test_sound_raises_no_alarms(model):
    with pytest.raises(ncekit.InputError, match="for series, and this is a model of sound"):
        model.write_surprise([speech(1)], "s.npz", false_alarms_per_day=1)


def test_stretches_lie_apart_and_are_listed_even_if_none_is_rare(model, corpus, no_charts):
    files = sorted((corpus / "recordings").rglob("*.*"))
    # By chance, about one ordinary sound in four of this length has a rare frame.
    groups = (files[first:][:8] for first in range(0, 64, 8))
    sounds = (np.concatenate([soundfile.read(x)[0] for x in group]) for group in groups)
    result = next(x for x in (model.write_surprise([y], "s.npz") for y in sounds) if not x.alarms)
    table, peaks = np.load("s.npz"), [x.surprise for x in result.stretches]
    assert peaks == sorted(peaks, reverse=True) and peaks[0] == pytest.approx(
        table["surprise"].max(), abs=0.01
    )
    assert (np.diff(np.ravel(sorted((x.start, x.end) for x in result.stretches))) > 0).all()
    assert "None is above" in Path(result.page).read_text(encoding="utf-8")
