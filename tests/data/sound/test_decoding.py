import sys

import av
import numpy as np
import pytest
import soxr
from seen import heard
from sounds import RATE, cut_in_half, speech, write

import ncekit
from ncekit import InputError, InputWarning

SUFFIXES = ["wav", "flac", "ogg", "mp3", "aiff", "m4a"]


def encode(path, samples, codec="aac", **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def save(path, samples):
    return (encode if path.suffix == ".m4a" else write)(path, samples)


def seconds(path):
    return ncekit.inspect(path).files[0].seconds


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_gives_the_sound_back_in_small_blocks(tmp_path, suffix, shrink):
    expected = heard([sound := speech(3)])
    shrink("blocks of sound")
    got = heard(save(tmp_path / f"é 音.{suffix}", sound))
    assert abs(len(got) - len(expected)) < 7
    assert np.corrcoef(np.exp([got[: len(expected)], expected]).reshape(2, -1))[0, 1] > 0.97


@pytest.mark.parametrize("rate", [1000, 11025, 48000])
def test_resampling_in_blocks_equals_resampling_the_whole(tmp_path, rate, shrink):
    sound = speech(1)
    expected = heard([soxr.resample(sound, RATE, rate)], rate)
    shrink("blocks of sound")
    got = heard(write(tmp_path / "a.wav", sound, subtype="FLOAT"), rate)
    np.testing.assert_allclose(got, expected, atol=0.01)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "damage", [cut_in_half, lambda p: p.write_bytes(b""), lambda p: p.write_text("hello " * 99)]
)
def test_a_damaged_file_is_named(tmp_path, suffix, damage):
    damage(path := save(tmp_path / f"bad.{suffix}", speech(8)))
    with pytest.raises(InputError, match=r"bad\.\w+: .*(cut off|empty|damaged)"):
        heard(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_random_damage_gives_sound_or_a_message(tmp_path, suffix):
    path, rng = save(tmp_path / f"a.{suffix}", speech(1)), np.random.default_rng(0)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for trial in range(40):
        broken = whole.copy()
        broken[rng.integers(64 if trial % 2 else len(whole), size=3)] = rng.integers(256, size=3)
        path.write_bytes(broken.tobytes())
        try:
            assert np.isfinite(heard(path)).all()
        except InputError as error:
            assert path.name in str(error)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF])
def test_a_wav_written_to_a_pipe_is_whole(tmp_path, size):
    raw = bytearray((path := write(tmp_path / "a.wav", speech(1))).read_bytes())
    raw[4:8] = raw[40:44] = size.to_bytes(4, "little")
    path.write_bytes(raw)
    assert seconds(path) == 1


def test_an_mp3_with_no_length_in_its_header_is_whole(tmp_path):
    path = encode(tmp_path / "a.mp3", speech(5), "libmp3lame", write_xing="0")
    assert seconds(path) == pytest.approx(5, rel=0.05)


def test_nan_samples_are_named(tmp_path):
    with pytest.raises(InputError, match="NaN"):
        heard(write(tmp_path / "a.wav", np.full(800, np.nan), subtype="FLOAT"))


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.m4a", speech(1))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"pip install .*\[m4a\]"):
        heard(path)


def test_folders_are_searched_in_order_and_say_what_is_left_out(tmp_path):
    for name in ("b.WAV", "a/z.flac", "a/._z.flac", ".git/x.wav", "c.wav"):
        write(tmp_path / name, speech(0.2))
    (tmp_path / "notes.txt").touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    with pytest.warns(InputWarning, match=r"left out 1 .*\.txt"):
        model = ncekit.load("classic")
        model.embed([tmp_path / "c.wav", tmp_path], tmp_path / "out.npz")
    expected = [str(tmp_path / x) for x in ("c.wav", "a/z.flac", "b.WAV", "c.wav")]
    assert np.load(tmp_path / "out.npz")["path"].tolist() == expected


@pytest.mark.parametrize("count", [40, 79, 80, 239, 240, 998, 999, 1000, 2077])
def test_blocks_are_cut_into_the_frames_of_the_whole(count, tmp_path, shrink):
    sound = np.random.default_rng(count).uniform(-1, 1, count).astype(np.float32)
    expected = heard([sound])
    assert len(expected) == max(1, (count + 80) // 160)
    shrink("blocks of sound")
    got = heard(write(tmp_path / "a.wav", sound, subtype="FLOAT"))
    np.testing.assert_allclose(got, expected, atol=1e-4)
