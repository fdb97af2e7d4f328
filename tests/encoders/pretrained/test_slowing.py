"""A model of speech hears high sound slowed."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sounds import speech, write

import ncekit

pytestmark = pytest.mark.usefixtures("hasty", "sketchy")


def tone(hertz, rate, seconds=0.2):
    times = np.arange(round(seconds * rate)) / rate
    return np.sin(2 * np.pi * hertz * times) * np.hanning(len(times)) / 4


def write_clips(folder, rate, clips):
    """Write the clips, whose classes take turns, and return their labels."""
    paths = [str(write(folder / f"{n:02}.wav", x, rate)) for n, x in enumerate(clips)]
    return pd.DataFrame({"path": paths, "label": ["a", "b"] * (len(paths) // 2)})


def calls(rate, count=12, loudness=1.0):
    """Two kinds of call, both far above what speech holds."""
    pitches = rate * np.tile([0.22, 0.3], count // 2) + 20 * np.arange(count)
    return [loudness * tone(x, rate) for x in pitches]


@pytest.mark.parametrize(("rate", "times"), [(48_000, 2), (96_000, 4)])
def test_calls_above_8_khz_are_told_apart_by_default(tiny, tmp_path, rate, times):
    labels, source = write_clips(tmp_path / "clips", rate, calls(rate)), f"hf:{tiny('whisper')}"
    result = ncekit.label(tmp_path / "clips", labels[:4], pretrained=source, minutes=0)
    assert result.kept == f"{source}, slowed" and f"slowed {times} times" in result.layer
    assert source not in result.baselines  # At its usual speed it would hear nothing.
    assert result.predictions["label"].to_pylist() == labels["label"].tolist()


@pytest.mark.parametrize(("treble", "forms"), [(0, [""]), (0.2, ["", ", slowed"])])
def test_low_sound_is_also_slowed_only_if_something_lies_above_it(tiny, tmp_path, treble, forms):
    voices = [tone(300 + 50 * n, 48_000) + tone(1500 - 70 * n, 48_000) for n in range(4)]
    labels = write_clips(tmp_path, 48_000, np.add(voices, calls(48_000, 4, treble)))
    source = f"hf:{tiny('whisper')}"
    result = ncekit.label(tmp_path, labels, pretrained=source, minutes=0)
    assert [x.removeprefix(source) for x in result.baselines if x.startswith(source)] == forms


def test_the_features_are_the_hidden_units_of_two_blocks(tiny, tmp_path, kept, run):
    labels = write_clips(tmp_path / "clips", 48_000, calls(48_000))
    ncekit.probe(f"hf:{tiny('whisper')}", labels).classifier.save(tmp_path / "classifier")
    shutil.rmtree(kept)
    clip, units = speech(3)[:19_200], []
    path = write(tmp_path / "call.wav", clip, 32_000, subtype="FLOAT")
    run("embed", tmp_path / "classifier", path, "--per", "frame", "-o", tmp_path / "frames.npz")
    got = np.load(tmp_path / "frames.npz")["embedding"]
    encoder = transformers.AutoModel.from_pretrained(tiny("whisper")).encoder.eval()
    for block in encoder.layers[:2]:
        block.activation_fn.register_forward_hook(lambda _, __, x: units.append(x[0]))
    heard = np.pad(clip, (3200, 9600))  # Taken to be at 16 kHz, which is half speed.
    mel = transformers.WhisperFeatureExtractor()(heard, sampling_rate=16_000, padding="longest")
    with torch.no_grad():
        encoder(torch.tensor(np.array(mel.input_features)))
    squashed = np.tanh(2 * torch.cat(units, 1).numpy())
    expected = [squashed[n - 4 : n + 5].mean(0) for n in range(11, 70, 2)]
    np.testing.assert_allclose(got, expected, atol=5e-3)


def test_a_search_of_ultrasound_gives_the_recordings_own_times(tiny, tmp_path):
    rate, sound = 96_000, np.random.default_rng(0).normal(0, 1e-4, 96_000)
    for start, hertz in [(0.2, 30_000), (0.5, 20_000), (0.8, 30_000)]:
        sound[round(start * rate) :][: rate // 10] += tone(hertz, rate, 0.1)
    path = write(tmp_path / "bat.wav", sound, rate)
    found = ncekit.search(f"hf:{tiny('whisper')}", path, path, start=0.2, end=0.3, n=2).table
    np.testing.assert_allclose([found["start"], found["end"]], [[0.2, 0.8], [0.3, 0.9]], atol=0.02)
