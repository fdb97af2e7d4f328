"""Streams and exported graphs, against the frames of the whole recording."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soxr
import torch
from sounds import RATE, TINY, speech, write
from stored import STORED
from torch import nn

import ncekit
from ncekit import InputError
from ncekit.encoders import tracing

pytestmark = pytest.mark.usefixtures("hasty")
SOUND = speech(1.5)
SERIES = np.random.default_rng(0).normal(size=(150, 2)).cumsum(0).astype(np.float32)


@cache
def stored(name):
    return ncekit.load(STORED / "format-1" / name)


def offline(name, data):
    if name == "detector":
        return stored(name).predict_proba([data], per="frame")
    return stored(name).transform([data], per="frame")


def streamed(stream, data, most, seed=0):
    cuts = np.random.default_rng(seed).integers(most == 1, most + 1, len(data)).cumsum()
    rows = [stream.push(chunk) for chunk in np.split(data, cuts[cuts < len(data)])]
    return np.concatenate([*rows, stream.flush()])


def in_onnx(path, data, frames):
    """As the docs say to, `frames` at a time."""
    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["ncekit"])
    hop, span, lead = about["hop"], about["span"], about["lead"]
    ends = [(max(lead, 0), 0)] + [(0, 0)] * (data.ndim - 1)
    data = np.pad(data, ends, about["padding"])[max(-lead, 0) :]
    state, rows = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for first in range(0, len(data) - span + 1, frames * hop):
        samples = data[first : first + (frames - 1) * hop + span]
        more, state = session.run(None, {"samples": samples, "state": state})
        rows.append(more)
    return np.concatenate(rows)[about.get("lag", 0) :]


@pytest.mark.parametrize("engine", ["onnx", "torch"])
@pytest.mark.parametrize("name", ["cpc", "paper", "series", "detector"])
def test_chunks_of_any_size_give_the_offline_frames(name, engine):
    data, stream = SERIES if name == "series" else SOUND, stored(name).stream(engine=engine)
    assert (stream.engine, stored(name).stream().engine) == (engine, "torch")
    for part, sizes in ((data, (500, 10**5)), (data[:20], (1, 500)), (data[:1500], (1, 500))):
        expected = offline(name, part)
        for most in sizes:
            got = streamed(stream, part, most)
            np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)
    assert stream.flush().shape == (0, got.shape[1])


def test_onnx_streams_begin_in_several_threads_and_in_inference_mode():
    model, expected = stored("series"), offline("series", SERIES)

    @torch.inference_mode()
    def rows(seed):
        return streamed(model.stream(engine="onnx"), SERIES, 50, seed)

    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(rows, range(3)):
            np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("most", [30, 5000])
def test_another_rate_in_stereo_streams_as_its_file_reads(tmp_path, most):
    model = stored("cpc")
    sound = soxr.resample(SOUND[:4000], RATE, 44100)[:, None] * np.float32([0.5, 1.5])
    expected = model.transform(
        write(tmp_path / "a.wav", sound, 44100, subtype="FLOAT"), per="frame"
    )
    np.testing.assert_allclose(streamed(model.stream(44100), sound, most), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
@pytest.mark.parametrize("rate", [0.5, 1, 3])
def test_a_series_streams_at_any_rate_with_missing_values(rate):
    values = SERIES.astype(float)
    values[20:24, 0] = values[70, 1] = np.nan
    log = pd.DataFrame(values, columns=["a", "b"]).assign(time=np.arange(150) / rate)
    model = ncekit.CPC(steps=2, rate=1, **TINY).fit(log)
    got = streamed(model.stream(rate), values, 5)
    np.testing.assert_allclose(got, model.transform(log, per="frame"), atol=1e-4)
    stream = model.stream(rate)
    by_name = np.concatenate([stream.push(log[["b", "a"]]), stream.flush()])
    np.testing.assert_allclose(by_name, got, atol=1e-4)


def test_your_own_modules_stream_but_are_not_exported(tmp_path):
    model = ncekit.CPC(steps=2, rate=RATE, context=None, encoder=nn.Linear(80, 8), **TINY)
    model.fit([speech(8)])
    got = streamed(model.stream(), SOUND, 900)
    np.testing.assert_allclose(got, model.transform([SOUND], per="frame"), atol=1e-4)
    with pytest.raises(InputError, match=r"torch\.onnx\.export"):
        model.export(tmp_path / "a.onnx")


def test_an_item_classifier_ends_on_the_items_answer():
    classifier = stored("classifier")
    got = streamed(classifier.stream(), SOUND, 900)[-1:]
    np.testing.assert_allclose(got, classifier.predict_proba([SOUND]), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate"), [("cpc", None), ("paper", None), ("detector", None), ("cpc", 22050)]
)
def test_the_delay_is_the_longest_wait(name, rate):
    model, given = stored(name), rate or stored(name).rate_
    stream, waits, frame = model.stream(rate), [], 0.01 if name == "paper" else 0.02
    for end in range(4, int(2 * given), 4):
        for _ in stream.push(np.zeros(4)):
            waits.append(end / given - (len(waits) + 0.5) * frame)
    assert stream.delay - (0.03 if rate else 1e-3) <= max(waits) <= stream.delay + 4 / given


@pytest.mark.parametrize("name", ["cpc", "series", "detector"])
def test_a_stream_holds_no_more_as_it_runs(name):
    stream, sizes = stored(name).stream(), []
    for _ in range(16):
        stream.push(SERIES if name == "series" else SOUND)
        sizes.append(len(pickle.dumps(stream)))
    assert max(sizes[8:]) <= max(sizes[:8]) + 100


@pytest.mark.parametrize("chunk", ["abc", np.zeros((2, 2, 2)), [0.0, np.inf], np.zeros((2, 900))])
@pytest.mark.parametrize("name", ["cpc", "series"])
def test_a_bad_chunk_is_refused_and_changes_nothing(name, chunk):
    data, stream = SERIES if name == "series" else SOUND, stored(name).stream()
    head = stream.push(data[:50])
    with pytest.raises(InputError, match="chunk"):
        stream.push(chunk)
    got = np.concatenate([head, stream.push(data[50:]), stream.flush()])
    np.testing.assert_allclose(got, offline(name, data), atol=1e-4)


@pytest.mark.parametrize("name", ["cpc", "paper", "series", "detector"])
def test_onnx_gives_the_offline_frames(name, tmp_path):
    data = SERIES if name == "series" else SOUND
    exported, expected = stored(name).export(tmp_path / "a.onnx"), offline(name, data)
    assert exported.bytes == (tmp_path / "a.onnx").stat().st_size
    for frames in (1, 5, 1000):
        got = in_onnx(tmp_path / "a.onnx", data, frames)
        assert len(got) > 0.8 * len(expected)
        np.testing.assert_allclose(got, expected[: len(got)], atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"rate": 44100}, {"rate": 48000, "band": (2000, 9000)}, {"rate": 1000}]
)
def test_onnx_has_the_front_end_of_any_rate_and_band(settings, tmp_path):
    sound = soxr.resample(speech(8), RATE, settings["rate"])
    model = ncekit.CPC(steps=2, **settings, **TINY).fit([sound])
    model.export(tmp_path / "a.onnx", features="z")
    got, expected = (
        in_onnx(tmp_path / "a.onnx", sound, 5),
        model.transform([sound], per="frame", features="z"),
    )
    np.testing.assert_allclose(got, expected[: len(got)], atol=1e-4)


def test_onnx_keeps_its_precision_over_long_input(tmp_path):
    stored("series").export(tmp_path / "a.onnx")
    data = np.tile(SERIES, (200, 1))
    got, expected = in_onnx(tmp_path / "a.onnx", data, 1000), offline("series", data)
    assert len(got) > 0.8 * len(expected)
    np.testing.assert_allclose(got, expected[: len(got)], atol=1e-4)


def test_onnx_of_an_item_classifier_follows_its_stream(tmp_path):
    stored("classifier").export(tmp_path / "a.onnx")
    got = in_onnx(tmp_path / "a.onnx", SOUND, 5)
    np.testing.assert_allclose(got, stored("classifier").stream().push(SOUND), atol=1e-4)


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(tracing.SUBSTITUTES, torch.Tensor.log, torch.Tensor.log2)
    with pytest.raises(InputError, match="differs from PyTorch"):
        stored("cpc").export(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
