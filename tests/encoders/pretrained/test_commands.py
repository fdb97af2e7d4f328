"""Pretrained sources in each command, and the classifiers that hold them."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from pictures import stripes, write_classes
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sounds import speech, write
from texts import labelled
from tiny_models import write_graph, write_json

import ncekit
from ncekit import InputError
from ncekit.data.images.modality import Images
from ncekit.data.sound.modality import Sound
from ncekit.data.text.modality import Text
from ncekit.encoders.pretrained import encoder as pretrained
from ncekit.encoders.pretrained.network import PretrainedNetwork

pytestmark = pytest.mark.usefixtures("hasty")
MODALITIES = {"whisper": Sound, "vit": Images, "bert": Text}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_task(kind):
    """Write 12 labelled items for this kind of model. Gives the data and the labels."""
    if kind == "bert":
        pl.DataFrame(labelled(12)).rename({"topic": "label"}).write_csv("lines.csv")
        return "lines.csv", "lines.csv"
    if kind in ("vit", "dinov2", "resnet"):
        return (write_classes(Path("photos"), 12),) * 2
    for n in range(12):
        write(Path(f"clips/{n:02}.wav"), np.sin(np.arange(2000) * (0.2 + n % 2 + n / 200)) / 2)
    table = {"path": [f"clips/{n:02}.wav" for n in range(12)], "label": ["low", "high"] * 6}
    pl.DataFrame(table).write_csv("labels.csv")
    return "clips", "labels.csv"


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2", "resnet", "bert"])
def test_a_probe_caches_its_layers_and_its_classifier_needs_nothing_else(
    tiny, kind, run, kept, monkeypatch
):
    source, (data, labels) = f"hf:{shutil.copytree(tiny(kind), 'model')}", write_task(kind)
    result = run("probe", source, labels, "-o", "classifier", "--json")
    assert result.status == 0, result.err
    layer, calls, call = result.json["layer"].split()[-1], [], PretrainedNetwork.__call__
    with monkeypatch.context() as patch:
        patch.setattr(PretrainedNetwork, "__call__", lambda *x: calls.append(x) or call(*x))
        assert run("predict", "classifier", data, "-o", "cached.csv").status == 0
        assert not calls
    assert run("embed", source, data, "--layer", layer, "-o", "cached.npz").status == 0
    shutil.rmtree(kept)
    assert run("embed", source, data, "--layer", layer, "-o", "fresh.npz").status == 0
    cached, fresh = (np.load(f"{name}.npz")["embedding"] for name in ("cached", "fresh"))
    np.testing.assert_allclose(cached, fresh, atol=1e-3)
    for folder in (kept, "model"):
        shutil.rmtree(folder)
    assert run("predict", Path("classifier").rename("moved"), data, "-o", "fresh.csv").status == 0
    cached, fresh = map(pl.read_csv, ("cached.csv", "fresh.csv"))
    assert len(fresh) == 12 and fresh["label"].equals(cached["label"])
    assert source in run("info", "moved").out


@pytest.mark.parametrize("kind", MODALITIES)
def test_label_tries_the_pretrained_model_at_the_layer_that_is_asked_for(tiny, kind, monkeypatch):
    monkeypatch.setattr(MODALITIES[kind], "PRETRAINED", source := f"hf:{tiny(kind)}")
    result = ncekit.label(*write_task(kind), minutes=0, layer=1)
    assert source in result.baselines and len(result.predictions) == 12


@pytest.mark.parametrize("kind", ["vit", "dinov2", "resnet"])
def test_a_classifier_of_images_exports(tiny, kind):
    classifier = ncekit.probe(f"hf:{tiny(kind)}", write_task(kind)[1], layer=2).classifier
    classifier.export("classifier.onnx")
    images = stripes(5, seed=1)[0]
    given = {"images": images.transpose(0, 3, 1, 2).astype("f4") / 255}
    [got] = onnxruntime.InferenceSession("classifier.onnx").run(None, given)
    np.testing.assert_allclose(got, classifier.predict_proba(images), atol=2e-2)


@pytest.mark.parametrize(
    ("kind", "message"), [("whisper", "--teacher hf:"), ("bert", "Use it from Python")]
)
def test_what_cannot_be_exported_says_what_to_do(tiny, run, kind, message):
    ncekit.load(f"hf:{tiny(kind)}").save("model")
    result = run("export", "model", "-o", "model.onnx")
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize("scheme", ["hf", "onnx"])
def test_nothing_that_is_handed_over_names_the_folders_of_its_source(tiny, scheme, run, tmp_path):
    home = shutil.copytree(tiny("vit"), tmp_path / "secret-project/model")
    write_json(home / "config.json", _name_or_path=str(home), base=[r"C:\secret-project\base"])
    source, (_, labels) = f"hf:{home}", write_task("vit")
    if scheme == "onnx":
        shape = {"pixels": ["n", 3, 32, 32]}
        source = write_graph(home / "a.onnx", lambda x: x.amax((2, 3)), shape, origin=str(home))
        graph = onnx.load(home / "a.onnx")
        graph.graph.node[0].doc_string = f"{home}/export.py(3): forward"
        onnx.save(graph, home / "a.onnx")
    ncekit.load(source).save("out/source")
    assert run("probe", source, labels, "-o", "out/classifier").status == 0
    if scheme == "hf":
        assert run("export", "out/classifier", "-o", "out/classifier.onnx").status == 0
    files = [x for name in ("source", "classifier") for x in Path("out", name).iterdir()]
    files += Path("out").glob("*.onnx")
    assert not [x for x in files if b"secret-project" in x.read_bytes()]


def test_an_older_folder_that_holds_a_path_opens_and_does_not_pass_it_on(tiny, run):
    def with_paths(*arguments, usual=pretrained.open_model):
        card = (network := usual(*arguments)).card
        config = card.config | {"_name_or_path": "/secret/base"}
        return replace(network, card=replace(card, name="hf:/secret/model", config=config))

    with (
        mock.patch.object(pretrained, "open_model", with_paths),
        mock.patch("ncekit.outputs.folder.writing.FORMAT", 1),
    ):
        ncekit.load(f"hf:{tiny('bert')}").save("old")
    assert "/secret" in Path("old/config.json").read_text()
    assert run("probe", "old", write_task("bert")[1], "-o", "new").status == 0
    assert not [x for x in Path("new").iterdir() if b"/secret" in x.read_bytes()]


def test_sound_cannot_stream(tiny):
    with pytest.raises(InputError, match="can't stream"):
        ncekit.load(f"hf:{tiny('whisper')}").stream()


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        ("whisper", "vit", "such as hf:facebook/dinov2-small"),
        ("vit", "bert", "such as hf:intfloat/e5-small-v2"),
        ("bert", "whisper", "such as hf:openai/whisper-tiny"),
    ],
)
def test_a_model_of_other_data_is_refused_with_one_that_suits(tiny, run, model, data, message):
    source, (data, labels) = f"hf:{tiny(model)}", write_task(data)
    for result in (run("probe", source, labels), run("embed", source, data, "-o", "a.npz")):
        assert result.status == 2 and message in result.err, result.err


def test_a_source_is_a_transformer_of_scikit_learn(tiny):
    model, table = ncekit.load(f"hf:{tiny('bert')}", layer=1), labelled(12)
    pipeline = clone(make_pipeline(model, LogisticRegression())).fit(table["text"], table["topic"])
    copy = pickle.loads(pickle.dumps(pipeline))
    np.testing.assert_array_equal(copy[0].transform(["whale"]), model.transform(["whale"]))
    assert len(copy[0].get_feature_names_out()) == 8


def test_a_pretrained_model_teaches_a_student(tiny):
    for seed in range(4):
        write(Path(f"clips/{seed}.wav"), speech(3, seed))
    student = ncekit.CPC(teacher=f"hf:{tiny('whisper')}", layer=2, steps=2, width=8, batch_size=4)
    student.fit("clips").save("student")
    assert "pretrained" not in str(Path("student/model.safetensors").read_bytes())
    assert ncekit.load("student").transform("clips").shape[0] == 4
