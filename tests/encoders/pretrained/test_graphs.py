"""The usual models run as graphs: as `transformers` does in float32, and near it in int8."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from pictures import stripes
from PIL import Image
from sounds import speech, write
from texts import labelled
from tiny_models import BERT, MEAN, MODELS, STD, TEXT, states_of, write_json

import ncekit
from ncekit.encoders.pretrained import encoder, graph, hub, modules

LINES = labelled(4)["text"]


@pytest.fixture
def usual(tiny, tmp_path, monkeypatch):
    """Saves a model whose biases and gains are random too. It can't run in PyTorch."""

    def save(kind):
        folder = shutil.copytree(tiny(kind if kind in MODELS else "bert"), tmp_path / kind)
        name, settings = MODELS.get(kind, ("XLMRobertaForMaskedLM", BERT | TEXT))
        architecture = getattr(transformers, name)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            model = architecture(architecture.config_class(**settings))
            for weight in model.parameters():
                weight.data += 0.2 * torch.randn_like(weight) * (weight.ndim == 1)
        model.save_pretrained(folder)
        return folder

    monkeypatch.delattr(modules, "run")
    return save


@pytest.fixture
def int8(monkeypatch):
    """Lets a tiny model on little data be rounded."""
    monkeypatch.setattr(hub, "INT8_WIDTH", 1)
    monkeypatch.setattr(encoder, "MAX_CHECKED", 2)


def lines(count):
    return pd.DataFrame(labelled(count)).rename(columns={"topic": "label"})


def task(kind, home):
    """Return some data, and labels for it."""
    if kind == "dinov2":
        paths = [str(home / f"{n}.png") for n in range(12)]
        for path, image in zip(paths, stripes(12)[0], strict=True):
            Image.fromarray(image).save(path)
    elif kind == "whisper":
        clips = np.split(speech(3)[:36_000], 12)
        paths = [str(write(home / f"{n}.wav", x, 16_000)) for n, x in enumerate(clips)]
    else:
        return list(LINES), lines(4)
    return paths, pd.DataFrame({"path": paths, "label": [*"ab" * 6]})


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
@pytest.mark.parametrize("layer", [1, 3])
def test_text_is_as_in_the_library(usual, kind, layer):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder := usual(kind))
    lines = ["The sailor rows.", "The 7 rows.", "whale"]  # An unknown word is RoBERTa's padding.
    tokens = [tokenizer(x, return_tensors="pt").input_ids for x in lines]
    expected = torch.cat([states_of(folder, input_ids=x)[layer].mean(1) for x in tokens])
    got = ncekit.load(f"hf:{folder}", device="cpu", layer=layer).transform(lines)
    np.testing.assert_allclose(got, expected, atol=3e-3)


def test_images_are_resized_and_run_as_in_the_library(usual):
    write_json((folder := usual("dinov2")) / "preprocessor_config.json", size=128)
    images = stripes(3)[0]
    pixels = torch.tensor(images / 255).float().permute(0, 3, 1, 2)
    pixels = torch.nn.functional.interpolate(pixels, 96, mode="bicubic").clamp(0, 1)
    pixels = (pixels - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    got = ncekit.load(f"hf:{folder}", device="cpu").transform(images)
    np.testing.assert_allclose(got, states_of(folder, pixel_values=pixels)[-1][:, 0], atol=1e-2)


def test_sound_is_as_in_the_library(usual):
    folder, clip = usual("whisper"), np.tile(speech(2)[:9600], 2)
    extractor = transformers.WhisperFeatureExtractor()
    mel = extractor(np.pad(clip, (3200, 9600)), sampling_rate=16_000, padding="longest")
    expected = states_of(folder, input_features=torch.tensor(np.array(mel.input_features)))
    got = ncekit.load(f"hf:{folder}", device="cpu").transform([clip], per="frame")
    np.testing.assert_allclose(got, expected[-1][0, 10:70], atol=3e-3)


def test_a_setting_that_the_graph_lacks_is_left_to_the_library(tiny, tmp_path):
    folder = shutil.copytree(tiny("bert"), tmp_path / "model")
    write_json(folder / "config.json", hidden_act="relu")
    write_json(folder / "tokenizer_config.json", do_lower_case=False)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("The whale", return_tensors="pt")
    expected = states_of(folder, input_ids=tokens.input_ids)[-1].mean(1)
    got = ncekit.load(f"hf:{folder}", device="cpu").transform(["The whale"])
    np.testing.assert_allclose(got, expected, atol=3e-3)


@pytest.mark.usefixtures("int8")
@pytest.mark.parametrize("kind", ["bert", "dinov2", "whisper"])
def test_int8_is_stored_near_float32_and_the_same_in_any_batch_or_sign(
    usual, kind, tmp_path, kept, monkeypatch
):
    source, (data, labels) = f"hf:{usual(kind)}", task(kind, tmp_path)
    rounded = ncekit.probe(source, labels, layer=2, device="cpu").classifier
    rounded.save(tmp_path / "rounded")
    monkeypatch.setattr(encoder, "MAX_ROUNDING", 0)
    exact = ncekit.probe(source, labels, layer=2, device="cpu").classifier.predict_proba(data)
    together = pickle.loads(pickle.dumps(rounded)).predict_proba(data)
    assert 0 < np.abs(together - exact).max() < 0.1
    shutil.rmtree(kept)
    monkeypatch.setattr(graph, "_signed_is_exact", lambda: False)
    alone = ncekit.load(tmp_path / "rounded", device="cpu").predict_proba(data[3:4])
    np.testing.assert_allclose(alone[0], together[3], atol=1e-5)


def test_a_small_job_stays_in_float32(usual, monkeypatch):
    monkeypatch.setattr(hub, "INT8_WIDTH", 1)
    source = f"hf:{usual('bert')}"
    for count, is_rounded in [(4, False), (400, True)]:
        result = ncekit.probe(source, lines(count), device="cpu")
        assert result.classifier._encoder.card.int8 == is_rounded


def test_several_threads_give_what_one_does(usual, kept, monkeypatch):
    model = ncekit.load(f"hf:{usual('bert')}", device="cpu")
    expected = model.transform(lines := [x[:n] for x in LINES for n in (9, 20, 99)])
    shutil.rmtree(kept)
    monkeypatch.setattr(hub, "threads", lambda: 3)
    np.testing.assert_array_equal(model.transform(lines), expected)


def test_usual_models_load_no_pytorch_transformers_or_telemetry(usual, tmp_path):
    commands = []
    for kind in ("bert", "dinov2", "whisper"):
        _, labels = task(kind, tmp_path)
        ncekit.probe(f"hf:{usual(kind)}", labels, device="cpu").classifier.save(
            tmp_path / f"c-{kind}"
        )
        data = {"bert": "a.txt", "dinov2": "0.png", "whisper": "0.wav"}[kind]
        commands += [
            f"predict c-{kind} {data} -o {kind}.csv",
            f"embed hf:{kind} {data} -o {kind}.npz",
        ]
    (tmp_path / "a.txt").write_text("The whale rows.")
    script = f"""
import os, sys
from ncekit.cli import main
os.environ["NCEKIT_CACHE"] = "empty"
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
for command in {commands}:
    assert not main([*command.split(), "--device", "cpu"])
assert not {{"torch", "transformers"}} & sys.modules.keys()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
