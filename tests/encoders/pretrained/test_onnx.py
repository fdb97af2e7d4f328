"""`onnx:` sources give what their graphs give."""

import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from pictures import stripes, write_classes
from sounds import speech, write
from stored import CHIRP, STORED
from tiny_models import MEAN, STD, write_graph, write_json

import ncekit
from ncekit import InputError, InputWarning, errors

SOUND, IMAGES = speech(2.5), stripes(3)[0]


def extremes(samples):
    return torch.stack([samples.amax(-1), samples.amin(-1)], -1)


@pytest.mark.parametrize(
    ("shape", "notes", "options"),
    [
        (["n", 8000], {"sample_rate": "8000"}, {}),
        ([1, 8000], {}, {"source_rate": 8000}),
        ([8000], {"sr": "8000.0"}, {}),
        (["n", 1, "time"], {"rate": "8000", "window": "1"}, {}),
        (["n", "time"], {"rate": "100"}, {"source_rate": 8000, "source_window": 1}),
    ],
)
def test_sound_is_heard_in_windows_however_the_graph_takes_them(tmp_path, shape, notes, options):
    function = (lambda x: extremes(x[:, 0])) if len(shape) == 3 else extremes
    source = write_graph(tmp_path / "a.onnx", function, {"audio": shape}, **notes)
    frames = ncekit.load(source, **options).transform([SOUND], per="frame")
    windows = torch.tensor(np.pad(SOUND, (0, 4000))).reshape(3, 8000)
    # Half of the last window is silence, which gives no frames.
    np.testing.assert_allclose(frames, extremes(windows).repeat_interleave(10, 0)[:25], atol=1e-3)


def test_a_graphs_own_frames_keep_their_times(tmp_path):
    function, shape = (lambda x: extremes(x.reshape(-1, 40, 200))), {"audio": ["n", 8000]}
    model = ncekit.load(write_graph(tmp_path / "a.onnx", function, shape, rate="8000"))
    expected = extremes(torch.tensor(SOUND).reshape(-1, 200))
    np.testing.assert_allclose(model.transform([SOUND], per="frame"), expected, atol=1e-3)


def test_the_output_that_is_named_as_features_is_the_default_layer(tmp_path):
    function, shape = (lambda x: (extremes(x), x[:, :5])), {"audio": ["n", 8000]}
    source = write_graph(tmp_path / "a.onnx", function, shape, ["embedding", "logits"], rate="8000")
    widths = [
        ncekit.load(source, layer=n).transform([SOUND], per="frame").shape[1] for n in (None, 1)
    ]
    assert widths == [2, 5]
    with pytest.raises(InputError, match="layers 0 to 1, and no 2"):
        ncekit.load(source, layer=2)


def like_perch(samples):
    """Has Perch 2's outputs, in small: 500 frames of a spectrum, and 16 by 4 places."""
    places = extremes(samples.reshape(-1, 16, 4, 2500))
    return places, samples.reshape(-1, 500, 320)[..., :3], extremes(samples), samples[:, :7]


def test_perch_gives_its_embedding_of_sound_that_is_scaled_to_a_peak(tmp_path):
    outputs = ["spatial_embedding", "spectrogram", "embedding", "label"]
    source = write_graph(tmp_path / "a.onnx", like_perch, {"inputs": ["n", 160_000]}, outputs)
    sound = torch.tensor(np.resize(SOUND, 160_000))
    scaled = (centred := sound - sound.mean()) / centred.abs().max()
    model = ncekit.load(source)
    assert model.rate_ == 32_000
    frames = model.transform([sound.numpy() / 9 + 0.1], per="frame")
    np.testing.assert_allclose(frames, extremes(0.25 * scaled).expand(10, 2), atol=1e-3)
    assert not model.transform([np.zeros(999)]).any()
    write_json(tmp_path / "preprocessor_config.json", output="spatial_embedding", target_peak=0.5)
    frames = ncekit.load(source).transform([sound.numpy()], per="frame")
    np.testing.assert_allclose(frames, like_perch(0.5 * scaled[None])[0][0].mean(1), atol=1e-3)
    write_json(tmp_path / "preprocessor_config.json", output="logits")
    with pytest.raises(InputError, match="name one of: spatial_embedding, spectrogram"):
        ncekit.load(source)


@pytest.mark.parametrize(
    ("shape", "axes"), [(["n", 3, 32, 32], (2, 3)), ([1, 32, 32, 3], (1, 2))], ids=["first", "last"]
)
def test_images_are_scaled_as_the_file_beside_the_graph_says(tmp_path, shape, axes):
    source = write_graph(tmp_path / "a.onnx", lambda x: x.amax(axes), {"pixels": shape})
    with pytest.warns(InputWarning, match="colours from 0 to 1"):
        plain = ncekit.load(source).transform(IMAGES)
    np.testing.assert_allclose(plain, IMAGES.max((1, 2)) / 255, atol=2e-3)
    write_json(tmp_path / "preprocessor_config.json", image_mean=MEAN, image_std=STD)
    scaled = ncekit.load(source).transform(IMAGES)
    np.testing.assert_allclose(scaled, (plain - MEAN) / STD, atol=1e-2)


@pytest.mark.parametrize(
    ("inputs", "rows"),
    [
        (["input_ids", "attention_mask", "token_type_ids"], "n"),
        (["input_ids"], "n"),
        (["input_ids", "attention_mask"], 1),
    ],
)
def test_a_line_is_the_mean_of_its_tokens_whatever_shares_its_batch(tiny, tmp_path, inputs, rows):
    def function(ids, mask=None, types=0):
        length = torch.ones_like(ids) if mask is None else mask
        return torch.stack([ids + types, length.sum(1, keepdim=True) + 0 * ids], 2).float()

    (tmp_path / "onnx").mkdir()
    shapes = {name: [rows, "tokens"] for name in inputs}
    source = write_graph(tmp_path / "onnx/a.onnx", function, shapes, ["last_hidden_state"])
    with pytest.raises(InputError, match=r"Put its tokenizer\.json in"):
        ncekit.load(source)
    shutil.copy(tiny("bert") / "tokenizer.json", tmp_path)
    # The marks around a line are tokens 2 and 3, and "." is token 5.
    got = ncekit.load(source).transform([".", ". . ."])
    np.testing.assert_allclose(got, [[10 / 3, 3], [20 / 5, 5]], atol=1e-2)


def test_our_own_exports_serve_as_sources(tmp_path):
    for name in ("simclr", "cpc"):
        ncekit.load(STORED / "format-1" / name).export(tmp_path / f"{name}.onnx")
    images = ncekit.load(STORED / "format-1/simclr")
    pixels = stripes(2, images._encoder().modality.size)[0]
    got = ncekit.load(f"onnx:{tmp_path / 'simclr.onnx'}").transform(pixels)
    np.testing.assert_allclose(got, images.transform(pixels), atol=1e-2)
    sound = ncekit.load(STORED / "format-1/cpc")
    source = ncekit.load(f"onnx:{tmp_path / 'cpc.onnx'}", source_window=len(CHIRP) / sound.rate_)
    got, expected = source.transform([CHIRP]), sound.transform([CHIRP])
    assert np.linalg.norm(got - expected) < 0.2 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        (["n", 8000], [], "--source-rate 32000"),
        (["n", "time"], ["--source-rate", 8000], "--source-window 5"),
        (["n", 8000], ["--source-rate", 8000, "--source-window", 2], "takes 8,000 samples"),
        (["n", 40, 100], [], "its input has the shape"),
        (["n", 3, 16, 16], [], "a model of images"),
        (["n", 3, 8, 8], [], "past ncekit's limits"),
        (["n", 3, 32, 48], [], "can't serve"),
        (b"no graph", [], "can't serve as an encoder"),
        (b"", [], "can't serve as an encoder"),
        (None, [], "no such file"),
    ],
)
@pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
def test_an_unsuitable_graph_is_refused_in_one_line(tmp_path, run, shape, flags, message):
    file, sound = tmp_path / "a.onnx", write(tmp_path / "a.wav", SOUND)
    write_json(tmp_path / "preprocessor_config.json")
    if isinstance(shape, list):
        write_graph(file, extremes, {"x": shape})
    elif shape is not None:
        file.write_bytes(shape)
    result = run("embed", f"onnx:{file}", sound, "-o", tmp_path / "a.npz", *flags)
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err, result.err


def test_a_classifier_holds_its_graph_and_cannot_be_exported_again(tmp_path, kept):
    write_json(tmp_path / "preprocessor_config.json")
    source = write_graph(
        tmp_path / "a.onnx", lambda x: x.amax((2, 3)), {"pixels": ["n", 3, 32, 32]}
    )
    ncekit.probe(source, write_classes(tmp_path / "photos", 12)).classifier.save(tmp_path / "saved")
    expected = ncekit.load(tmp_path / "saved").predict_proba(IMAGES)
    (tmp_path / "a.onnx").unlink()
    shutil.rmtree(kept)
    classifier = ncekit.load(tmp_path / "saved")
    np.testing.assert_array_equal(classifier.predict_proba(IMAGES), expected)
    with pytest.raises(InputError, match="a graph already"):
        classifier.export(tmp_path / "b.onnx")


def test_without_the_extra_one_line_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda x: x != "onnx" and find_spec(x))
    with pytest.raises(InputError, match=r'^onnx:a\.onnx needs an extra.*install "\.\[onnx]"$'):
        ncekit.load("onnx:a.onnx")
