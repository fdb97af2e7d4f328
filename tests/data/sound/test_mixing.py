import av
import numpy as np
import pytest
from sounds import RATE, speech, write
from stored import STORED

import ncekit
from ncekit.data.recordings import Skips
from ncekit.data.sound import decoding

SOUND = speech(2)
HISS = np.random.default_rng(0).normal(0, SOUND.std(), (len(SOUND), 2)).astype(np.float32)


def read(data, *times):
    (recording,) = decoding.find_recordings(data, RATE, Skips(strict=True))
    return np.concatenate(list(decoding.samples(recording, RATE, *times)))


@pytest.fixture(scope="module")
def changing():
    """Silence, sound in opposite phase, in phase, and opposite again, over independent hiss."""
    signs = np.repeat([[0, 0], [1, -1], [1, 1], [0.5, -1]], len(SOUND) // 4, 0)
    return (SOUND[:, None] * signs + HISS / 30).astype(np.float32)


@pytest.mark.parametrize(
    "gains", [[1, -1], [1, -0.6], [0.5, -1], [1, -1, 1, -1], [0, 1, -1], [1, -0.5, -0.5], [1, 0]]
)
def test_channels_in_opposite_phase_add_up(gains):
    sound = np.pad(SOUND, (RATE + 77, 0))
    expected = sound * np.abs(gains).mean()
    np.testing.assert_allclose(read([sound[:, None] * gains]), expected, atol=1e-6)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "m4a"])
def test_nearly_opposite_channels_are_heard_in_any_format(tmp_path, suffix):
    stereo, path = SOUND[:, None] * np.float32([1, -0.8]) + HISS / 10, tmp_path / f"a.{suffix}"
    if suffix == "m4a":
        with av.open(str(path), "w") as container:
            stream = container.add_stream("aac", rate=RATE, layout="stereo")
            frame = av.AudioFrame.from_ndarray(stereo.T.copy(), "fltp", "stereo")
            frame.rate, frame.pts = RATE, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    else:
        write(
            path, stereo + 0.2 * (suffix == "wav"), compression_level=0 if suffix == "ogg" else None
        )
    got = read(path)[: len(SOUND)]
    assert np.polyfit(SOUND, got, 1)[0] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "stereo", [HISS, SOUND[:, None] * [0.5, 1.5] + HISS / 10, np.stack([SOUND, speech(2, 1)], 1)]
)
def test_ordinary_stereo_is_averaged(stereo):
    stereo = np.pad(stereo, [(RATE + 125, 0), (0, 0)]).astype(np.float32)
    np.testing.assert_array_equal(read([stereo]), stereo.mean(1))


def test_an_excerpt_is_mixed_as_in_the_whole_file(tmp_path, changing, monkeypatch):
    path = write(tmp_path / "a.wav", changing, subtype="FLOAT")
    whole = read([changing])
    monkeypatch.setattr(decoding, "BLOCK", 999)
    for first in range(0, len(whole) - 1000, 997):
        got = read(path, first / RATE, (first + 1000) / RATE)
        np.testing.assert_allclose(got, whole[first : first + 1000], atol=1e-6)


@pytest.mark.parametrize("size", [7, 5000])
def test_a_stream_is_mixed_as_its_file_is(changing, size):
    model = ncekit.load(STORED / "format-1/cpc")
    stream = model.stream()
    rows = [stream.push(changing[n : n + size]) for n in range(0, len(changing), size)]
    expected = model.transform([changing], per="frame")
    np.testing.assert_allclose(np.concatenate([*rows, stream.flush()]), expected, atol=1e-4)
