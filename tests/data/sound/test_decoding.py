import sys

import av
import numpy as np
import pytest
import soxr
from sounds import RATE, cut_in_half, speech, write

from ncekit import InputError, InputWarning
from ncekit.data.recordings import Skips
from ncekit.data.sound import decoding
from ncekit.data.sound.streaming import cut_frames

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


def read(path, rate=RATE, *times):
    (recording,) = decoding.find_recordings(path, None, Skips(strict=True))
    return np.concatenate(list(decoding.samples(recording, rate, *times)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_gives_the_sound_back_in_small_blocks(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 3000)
    sound = speech(3)
    got = read(save(tmp_path / f"é 音.{suffix}", sound))
    assert abs(len(got) - len(sound)) < 1024
    assert np.corrcoef(got[: len(sound)], sound)[0, 1] > 0.97


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_stretch_is_found_by_seeking(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", speech(6))
    got, expected = read(path, RATE, 3, 5), read(path)[3 * RATE : 5 * RATE]
    assert len(got) == len(expected)
    assert np.corrcoef(got[RATE:], expected[RATE:])[0, 1] > 0.97


@pytest.mark.parametrize("rate", [1000, 11025, 48000])
def test_resampling_in_blocks_equals_resampling_the_whole(tmp_path, rate, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 999)
    sound = speech(1)
    got = read(write(tmp_path / "a.wav", sound, subtype="FLOAT"), rate)
    np.testing.assert_allclose(got, soxr.resample(sound, RATE, rate), atol=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "damage", [cut_in_half, lambda p: p.write_bytes(b""), lambda p: p.write_text("hello " * 99)]
)
def test_a_damaged_file_is_named(tmp_path, suffix, damage):
    damage(path := save(tmp_path / f"bad.{suffix}", speech(8)))
    with pytest.raises(InputError, match=r"bad\.\w+: .*(cut off|empty|damaged)"):
        read(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_random_damage_gives_sound_or_a_message(tmp_path, suffix):
    path, rng = save(tmp_path / f"a.{suffix}", speech(1)), np.random.default_rng(0)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for trial in range(40):
        broken = whole.copy()
        broken[rng.integers(64 if trial % 2 else len(whole), size=3)] = rng.integers(256, size=3)
        path.write_bytes(broken.tobytes())
        try:
            assert np.isfinite(read(path)).all()
        except InputError as error:
            assert path.name in str(error)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF])
def test_a_wav_written_to_a_pipe_is_whole(tmp_path, size):
    raw = bytearray((path := write(tmp_path / "a.wav", speech(1))).read_bytes())
    raw[4:8] = raw[40:44] = size.to_bytes(4, "little")
    path.write_bytes(raw)
    assert len(read(path)) == RATE


def test_an_mp3_with_no_length_in_its_header_is_whole(tmp_path):
    path = encode(tmp_path / "a.mp3", speech(5), "libmp3lame", write_xing="0")
    assert len(read(path)) == pytest.approx(5 * RATE, rel=0.05)


def test_nan_samples_are_named(tmp_path):
    with pytest.raises(InputError, match="NaN"):
        read(write(tmp_path / "a.wav", np.full(800, np.nan), subtype="FLOAT"))


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.m4a", speech(1))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"pip install .*\[m4a\]"):
        read(path)


def test_folders_are_searched_in_order_and_say_what_is_left_out(tmp_path):
    for name in ("b.WAV", "a/z.flac", "a/._z.flac", ".git/x.wav", "c.wav"):
        write(tmp_path / name, speech(0.2))
    (tmp_path / "notes.txt").touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    with pytest.warns(InputWarning, match=r"left out 1 .*\.txt"):
        found = decoding.find_recordings([tmp_path / "c.wav", tmp_path], None, Skips(strict=True))
    assert [r.source for r in found] == [
        tmp_path / x for x in ("c.wav", "a/z.flac", "b.WAV", "c.wav")
    ]


@pytest.mark.parametrize("seed", range(60))
def test_blocks_of_any_size_are_cut_into_the_frames_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    hop, total = rng.integers(2, 12), rng.integers(1, 90)
    span, lead = (hop + 6, 3) if seed % 2 else (hop, -rng.integers(hop))
    samples = np.arange(1, total + 1, dtype=np.float32)
    blocks = np.split(samples, np.sort(rng.integers(total, size=rng.integers(40))))
    view = np.lib.stride_tricks.sliding_window_view
    got = np.concatenate([view(part, span)[::hop] for part in cut_frames(blocks, hop, span, lead)])
    places = np.arange(max(1, (total + hop // 2) // hop))[:, None] * hop - lead + np.arange(span)
    np.testing.assert_array_equal(got, np.where((places >= 0) & (places < total), places + 1, 0))
