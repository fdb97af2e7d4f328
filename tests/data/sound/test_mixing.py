import av
import numpy as np
import pytest
from seen import heard
from sounds import RATE, speech, write
from stored import STORED

import ncekit

SOUND = speech(2)
HISS = np.random.default_rng(0).normal(0, SOUND.std(), (len(SOUND), 2)).astype(np.float32)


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
    np.testing.assert_allclose(heard([sound[:, None] * gains]), heard([expected]), atol=0.01)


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
    expected = np.exp(heard([SOUND]))[:, 10:30]  # Above an offset's leakage.
    power = np.exp(heard(path))[: len(expected), 10:30].sum() / expected.sum()
    assert power**0.5 == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "stereo", [HISS, SOUND[:, None] * [0.5, 1.5] + HISS / 10, np.stack([SOUND, speech(2, 1)], 1)]
)
def test_ordinary_stereo_is_averaged(stereo):
    stereo = np.pad(stereo, [(RATE + 125, 0), (0, 0)]).astype(np.float32)
    np.testing.assert_array_equal(heard([stereo]), heard([stereo.mean(1)]))


def test_a_file_in_blocks_is_mixed_as_the_whole(tmp_path, changing, shrink):
    whole = heard([changing])
    shrink("blocks of sound")
    got = heard(write(tmp_path / "a.wav", changing, subtype="FLOAT"))
    np.testing.assert_allclose(got, whole, atol=1e-3)


@pytest.mark.parametrize("size", [7, 5000])
def test_a_stream_is_mixed_as_its_file_is(changing, size):
    model = ncekit.load(STORED / "format-1/cpc")
    stream = model.stream()
    rows = [stream.push(changing[n : n + size]) for n in range(0, len(changing), size)]
    expected = model.transform([changing], per="frame")
    np.testing.assert_allclose(np.concatenate([*rows, stream.flush()]), expected, atol=1e-4)
