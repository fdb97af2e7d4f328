"""Files as recorders and `cat` leave them, against the samples of their clean twins.

No public call gives the samples themselves, or a stretch that was found by seeking.
"""

import io
import warnings

import av
import numpy as np
import pytest
import soundfile
import soxr
from sounds import speech

from ncekit import InputError, InputWarning
from ncekit.data.recordings import Skips
from ncekit.data.sound import containers, decoding

RATE = 16_000
# Where the size of the samples stands: after which name, how far, its width and byte order.
SIZES = {
    "WAV": (b"data", 4, 4, "little"),
    "WAVEX": (b"data", 4, 4, "little"),
    "RF64": (b"ds64", 16, 8, "little"),
    "W64": (b"data", 16, 8, "little"),
    "AIFF": (b"SSND", 4, 4, "big"),
}
FORMATS = [*SIZES, "FLAC", "OGG", "OPUS", "MP3"]
ID3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)


def sound(rng, count=None, channels=None):
    """Loud and quiet by turns, so that frames differ in size."""
    count, channels = count or rng.integers(RATE, 2 * RATE), channels or rng.integers(1, 3)
    levels = rng.choice([0.001, 0.3], 1 + count // 3000).repeat(3000)[:count, None]
    return (levels * rng.uniform(-1, 1, (count, channels))).astype(np.float32)


def encoded(samples, format, rate=RATE, subtype=None):
    format, subtype = ("OGG", "OPUS") if format == "OPUS" else (format, subtype)
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def by_ffmpeg(samples, format, codec, rate=RATE, quality=None, **options):
    with av.open(file := io.BytesIO(), "w", format=format, options=options) as container:
        stream = container.add_stream(codec, rate, quality, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.T, "fltp", "mono")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def twin(content):
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].mean(1)


def chunk(name, body, format):
    if format == "W64":
        head = name + bytes(range(12)) + (24 + len(body)).to_bytes(8, "little")
        return head + body + bytes(-len(body) % 8)
    return name + len(body).to_bytes(4, SIZES[format][3]) + body + bytes(len(body) % 2)


@pytest.fixture
def read(tmp_path):
    """The samples and the warnings. The length and a random stretch must agree with the samples."""

    def read(content, strict=False):
        (path := tmp_path / "take.wav").write_bytes(content)
        with warnings.catch_warnings(record=True, action="always", category=InputWarning) as said:
            (recording,) = decoding.find_recordings(path, None, Skips(strict))
            whole = np.concatenate([*decoding.samples(recording, RATE)])
        assert recording.seconds * RATE == pytest.approx(len(whole), abs=1)
        if {x.rate for x in recording.segments} == {RATE}:
            a, b = np.sort(np.random.default_rng(len(content)).choice(len(whole), 2, False))
            stretch = np.concatenate([*decoding.samples(recording, RATE, a / RATE, b / RATE)])
            assert len(stretch) == b - a
            np.testing.assert_allclose(stretch[6000:], whole[a:b][6000:], atol=0.01)
        return whole, " ".join(str(x.message) for x in said)

    return read


@pytest.mark.parametrize("format", SIZES)
@pytest.mark.parametrize("seed", range(12))
def test_any_stated_size_gives_all_samples_and_no_metadata(read, format, seed):
    rng = np.random.default_rng(seed)
    subtype = rng.choice(["PCM_16", "PCM_24", "FLOAT"])
    clean = encoded(sound(rng, 4 * rng.integers(1000, 4000)), format, subtype=subtype)
    name, offset, width, order = SIZES[format]
    place = clean.index(name) + offset
    true = int.from_bytes(clean[place : place + width], order)
    size = [true, 0, int(rng.integers(40, true // 2)), 256**width - 1][seed % 4]
    names = rng.permutation([b"LIST", b"guan", b"bext", b"odd!"])[: seed // 4 * 2]
    trailer = b"".join(chunk(bytes(x), rng.bytes(rng.integers(999)), format) for x in names)
    trailer += [b"", b"", ID3, b"TAG" + rng.bytes(125)][rng.integers(4)]
    samples, said = read(
        clean[:place] + size.to_bytes(width, order) + clean[place + width :] + trailer
    )
    np.testing.assert_allclose(samples, twin(clean), atol=1e-7)
    assert ("unfinished" in said) == bool(said) == (size < true)


@pytest.mark.parametrize("trailer", [bytes(5000), b"LIST\xff\0\0\0INFOISFT"])
def test_reserved_space_and_cut_metadata_are_not_sound(read, trailer):
    clean = encoded(sound(np.random.default_rng(0), channels=1), "WAV")
    np.testing.assert_array_equal(read(clean + trailer)[0], twin(clean))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_joined_files_give_the_samples_of_each(read, format, seed, monkeypatch):
    monkeypatch.setattr(containers, "SEARCHED_BYTES", 0)
    rng = np.random.default_rng(seed)
    files = (
        [encoded(sound(rng), format) for _ in range(3)]
        if seed
        else [encoded(sound(rng), format)] * 2
    )
    samples, said = read((ID3 * (seed == 2)).join(files))
    np.testing.assert_allclose(samples, np.concatenate([*map(twin, files)]), atol=1e-6)
    assert f"{len(files)} parts" in said


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_joined_files_may_differ_in_rate(read, format):
    rng, rates = np.random.default_rng(0), (44_100, 8000)
    files = {rate: encoded(sound(rng, rate), format, rate) for rate in rates}
    parts = [soxr.resample(twin(file), rate, RATE) for rate, file in files.items()]
    np.testing.assert_allclose(read(b"".join(files.values()))[0], np.concatenate(parts), atol=1e-5)


def test_a_stretch_of_an_m4a_is_found_by_seeking(tmp_path):
    (path := tmp_path / "a.m4a").write_bytes(by_ffmpeg(speech(12)[:, None], "mp4", "aac"))
    [recording] = decoding.find_recordings(path, None, Skips(True))
    got, whole = (np.concatenate([*decoding.samples(recording, RATE, *x)]) for x in ((3, 5), ()))
    assert np.corrcoef(got[RATE:], whole[4 * RATE : 5 * RATE])[0, 1] > 0.97


def test_an_excerpt_of_stereo_is_mixed_as_in_the_whole_file(tmp_path, shrink):
    signs = np.repeat([[0, 0], [1, -1], [1, 1], [0.5, -1]], RATE // 4, 0)
    stereo = speech(2)[:, None] * signs + np.random.default_rng(0).normal(0, 0.002, signs.shape)
    (path := tmp_path / "a.wav").write_bytes(encoded(stereo, "WAV", subtype="FLOAT"))
    [recording] = decoding.find_recordings(path, None, Skips(True))
    whole = np.concatenate([*decoding.samples(recording, RATE)])
    shrink("blocks of sound")
    for first in range(0, len(whole) - 1000, 997):
        got = decoding.samples(recording, RATE, first / RATE, (first + 1000) / RATE)
        np.testing.assert_allclose(np.concatenate([*got]), whole[first : first + 1000], atol=1e-6)


def test_joined_m4a_files_are_both_read(tmp_path):
    one = by_ffmpeg(sound(np.random.default_rng(0), channels=1), "mp4", "aac")
    (tmp_path / "1.m4a").write_bytes(one)
    (tmp_path / "2.m4a").write_bytes(one + one)
    with pytest.warns(InputWarning, match="2 parts"):
        found = decoding.find_recordings(tmp_path, None, Skips(True))
    single, double = (np.concatenate([*decoding.samples(x, RATE)]) for x in found)
    np.testing.assert_array_equal(double, np.tile(single, 2))


@pytest.mark.parametrize("seed", range(6))
def test_an_mp3_without_a_xing_frame_is_whole(read, seed):
    quality = {"flags": "+qscale", "global_quality": "236"} if seed else None
    samples = sound(np.random.default_rng(seed), channels=1)
    clean, bare = (
        by_ffmpeg(samples, "mp3", "libmp3lame", RATE, quality, write_xing=x) for x in "10"
    )
    (got, said), delay = read(bare), 1105
    np.testing.assert_allclose(got[delay:][: len(twin(clean))], twin(clean), atol=1e-6)
    assert not said
    assert len(read(clean + bare + bare + clean)[0]) == 2 * (len(got) + len(twin(clean)))
    ripped, said = read(bare[500:-30])
    assert 0.7 * len(got) < len(ripped) < len(got)
    assert "cut short" in said


@pytest.mark.parametrize("seed", range(12))
def test_a_flac_without_its_length_is_read_to_its_last_whole_frame(read, seed):
    rng = np.random.default_rng(seed)
    clean = encoded(sound(rng), "FLAC")
    broken = clean[:22] + (4096 * (seed % 3 == 0)).to_bytes(4) + clean[26:]
    np.testing.assert_allclose(read(broken)[0], twin(clean), atol=1e-7)
    samples, said = read(broken[: -rng.integers(1, 50)])
    assert len(samples) >= len(twin(clean)) - 8192
    np.testing.assert_allclose(samples, twin(clean)[: len(samples)], atol=1e-7)
    assert "unfinished" in said


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_a_cut_file_is_reported_and_used_unless_it_is_a_bad_copy(read, format, seed):
    rng = np.random.default_rng(seed)
    clean = encoded(sound(rng, 4 * RATE), format)
    cut = clean[: int(len(clean) * rng.uniform(0.7, 0.9))]
    with pytest.raises(InputError, match="cut off"):
        read(cut, strict=format not in ("FLAC", "MP3"))
    if format not in ("FLAC", "MP3"):
        samples, said = read(cut)
        assert "cut short" in said
        assert len(samples) > RATE
        np.testing.assert_allclose(samples, twin(clean)[: len(samples)], atol=1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_cut_within_its_header_is_named(read, format):
    clean = encoded(sound(np.random.default_rng(0), 4000), format)
    for size in range(1, 44):
        with pytest.raises(InputError, match=r"take\.wav"):
            read(clean[:size])


def test_an_mp3_is_found_after_padding_and_after_a_cut_one(read):
    clean = encoded(sound(np.random.default_rng(0)), "MP3")
    np.testing.assert_allclose(read(ID3 + bytes(99) + clean)[0], twin(clean), atol=1e-6)
    samples, said = read(clean[: len(clean) // 2] + clean)
    assert len(samples) > len(twin(clean))
    assert "cut short" in said
