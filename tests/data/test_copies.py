import numpy as np
import pandas as pd
import pytest
import soxr
from sounds import RATE, TINY, field, speech, write

import ncekit
from ncekit import InputWarning
from ncekit.data import audio, copies
from ncekit.data.recordings import Log, Recording, Skips
from ncekit.data.series.roles import Roles
from ncekit.methods.cpc import recipe
from ncekit.modalities.series import Series

pytestmark = pytest.mark.usefixtures("hasty")


def originals(data):
    return copies.original_sounds(audio.find_recordings(data, RATE, Skips(strict=True))).tolist()


@pytest.mark.parametrize("silence", [0, 9])
def test_a_copy_is_found_in_any_format_at_any_loudness_and_rate(tmp_path, silence):
    first, other = (np.pad(speech(2, seed), (silence * RATE, 0)) for seed in range(2))
    paths = [write(tmp_path / "other.wav", other)]
    paths += [write(tmp_path / f"a.{x}", first) for x in ("wav", "flac", "aiff", "mp3", "ogg")]
    paths.append(write(tmp_path / "quiet.wav", first / 3, subtype="PCM_24"))
    paths.append(write(tmp_path / "fast.wav", soxr.resample(first, RATE, 44_100), 44_100))
    assert originals(paths) == [0] + [1] * 7


def test_the_same_hum_or_background_makes_no_copy(monkeypatch):
    monkeypatch.setattr(copies, "PIECE_SAMPLES", RATE)
    rng, times = np.random.default_rng(0), np.arange(3 * RATE) / RATE
    tone, hiss = np.sin(2 * np.pi * 440 * times), rng.normal(size=len(times))
    hums = [tone + rng.normal(0, 0.003, len(times)) for _ in range(20)]
    calls = [hiss + 0.2 * tone * (abs(times - time) < 0.1) for time in (1.5, 2.5)]
    assert originals([*hums, *calls, 0 * hiss]) == list(range(23))


def test_real_recordings_are_distinct(data):
    assert originals(data / "digits/test") == list(range(300))


def test_series_are_copies_if_their_values_are_equal():
    values = np.random.default_rng(0).normal(size=(50, 2))
    logs = [Log(np.arange(50.0) * n, values + (n == 2), n) for n in (1, 2, 3)]
    assert Series(Roles(["a"]), 1, 1, 2, [0], [1], [1]).originals(
        [Recording("", x, 1, 50) for x in logs]
    ).tolist() == [0, 1, 0]


@pytest.mark.parametrize("column", ["nothing", "site", "split"])
def test_a_probe_cannot_score_by_remembering_copies(model, tmp_path, column):
    rows = [
        (str(write(tmp_path / f"{n}-{k}.{suffix}", speech(0.5, n))), "ab"[n % 2])
        for n in range(30)
        for k, suffix in enumerate(["wav", "flac", "aiff"])
    ]
    table, row = pd.DataFrame(rows, columns=["path", "label"]), np.arange(90)
    if column == "site":
        table["site"] = row.astype(str)
    if column == "split":
        table["split"] = np.where((row % 3 == 0) & (row < 60), "test", "train")
    with pytest.warns(InputWarning, match="60 copies among 90"):
        result = ncekit.probe(model, table, group="site" if column == "site" else None)
    assert result.value < 0.8


def test_a_detector_counts_a_copy_once(model, tmp_path):
    sound, starts = field(20)
    for name in ("a.wav", "b.flac"):
        track = write(tmp_path / name, sound).with_suffix(".txt")
        track.write_text("".join(f"{x}\t{x + 0.3}\twhistle\n" for x in starts))
    with pytest.warns(InputWarning, match="1 copy among 2"):
        result = ncekit.probe(model, tmp_path, background=True)
    assert result.detection.hours == pytest.approx(20 / 3600)


def test_fit_never_holds_out_a_copy_of_what_it_trains_on(monkeypatch):
    sides, assess = [], recipe.assess
    monkeypatch.setattr(
        recipe, "assess", lambda *x: sides.extend([x[-1].training, x[-1].held_out]) or assess(*x)
    )
    with pytest.warns(InputWarning, match="24 copies"):
        ncekit.CPC(**TINY, rate=RATE, steps=1).fit([speech(1, n % 12) for n in range(36)])
    training, held_out = (set(x.recording % 12) for x in sides)
    assert held_out
    assert not training & held_out
