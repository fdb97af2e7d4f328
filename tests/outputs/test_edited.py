"""Whatever is saved loads, and an edited model gives its old answers or a message."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
import torch
from stored import ANSWERS, STORED
from texts import documents

import ncekit
from ncekit import InputError, InputWarning
from ncekit.catalogue import METHODS, NETWORKS
from ncekit.outputs.folder import schema, writing
from ncekit.training import loop

MODELS = STORED / "format-1"
TRIALS = int(os.environ.get("NCEKIT_TRIALS", 8))
ABSENT = object()


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(writing, "render", lambda _: "")


def places(value, above=()):
    for key in value if isinstance(value, dict) else range(min(1, len(value))):
        yield (*above, key), value[key]
        if isinstance(value[key], dict | list):
            yield from places(value[key], (*above, key))


def likely_edits(value):
    """Mostly of the same type, so that the edit gets past the first check."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [0, -1, value + 1, 2 * value, 10**30]
    if isinstance(value, str):
        return ["", "other", value.upper()]
    if isinstance(value, list):
        return [[], value * 2, value[::-1]]
    return [0.5, 3, "other", {}]


def edited(file, chosen=lambda place: True):
    """Gives each of some seeded edits, while the file has it."""
    whole = file.read_text(encoding="utf-8")
    edits = [
        (place, new)
        for place, value in places(json.loads(whole))
        for new in [ABSENT, None, *likely_edits(value)]
        if chosen(place)
    ]
    for number in np.random.default_rng(0).permutation(len(edits))[:TRIALS]:
        (*above, key), new = edits[number]
        parent = reduce(getitem, above, content := json.loads(whole))
        parent[key] = new
        if new is ABSENT:
            del parent[key]
        file.write_text(json.dumps(content), encoding="utf-8")
        yield edits[number]
    file.write_text(whole, encoding="utf-8")


@pytest.mark.parametrize("name", sorted(ANSWERS))
def test_an_edit_gives_the_same_answers_or_a_message(name, run, tmp_path):
    ncekit.load(min(STORED.glob(f"format-*/{name}"))).save(tmp_path)
    right = ANSWERS[name](ncekit.load(tmp_path))
    for edit in edited(tmp_path / "config.json", lambda place: place[0] != "settings"):
        with suppress(InputError):
            assert np.array_equal(ANSWERS[name](ncekit.load(tmp_path)), right), edit
    for edit in edited(tmp_path / "metrics.json"):
        with suppress(InputError):
            assert {run("info", tmp_path, *x).status for x in ([], ["--json"])} <= {0, 2}
            assert np.array_equal(ANSWERS[name](ncekit.load(tmp_path)), right), edit


@pytest.mark.parametrize("name", ["density", "lm", "series", "detector"])
def test_an_early_model_with_an_edit_works_or_gives_a_message(name, tmp_path):
    path = shutil.copytree(MODELS / name, tmp_path / "m")
    for edit in edited(path / "config.json"):
        with suppress(InputError):
            assert not np.isnan(ANSWERS[name](model := ncekit.load(path))).any(), edit
            assert not hasattr(model, "sample") or len(model.sample(2)) == 2


def test_the_message_names_the_edit(tmp_path):
    ncekit.load(MODELS / "text-classifier").save(tmp_path)
    whole = (file := tmp_path / "config.json").read_text()
    file.write_text("\ufeff" + json.dumps(json.loads(whole), sort_keys=True), encoding="utf-8")
    assert ncekit.load(tmp_path).classes_[0] == "farm"
    file.write_text(whole.replace("farm", "barn"))
    with pytest.raises(InputError, match=r"head.classes\[0\] is 'barn', and was saved as 'farm'"):
        ncekit.load(tmp_path)


@pytest.mark.parametrize("name", ["density", "lm", "word2vec", "cpc"])
def test_a_method_that_doesnt_make_the_network_is_refused(name, tmp_path):
    file = shutil.copytree(MODELS / name, tmp_path / "m") / "config.json"
    config = json.loads(file.read_text())
    for key, values in (("model", [*METHODS, "classifier"]), ("inside", NETWORKS)):
        for value in set(values) - {config[key]}:
            file.write_text(json.dumps(config | {key: value}))
            with pytest.raises(InputError):
                ncekit.load(file.parent)


@pytest.mark.parametrize("model", [ncekit.Density(), ncekit.CPC()])
def test_a_name_too_long_to_store_is_refused_before_training(model, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_Loop", None)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), None, ["a", "b" * 10**5])
    with pytest.raises(InputError, match=r"column name .* 100,000 characters"):
        model.fit(table, output=tmp_path / "m")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("model", [ncekit.LanguageModel(), ncekit.Word2Vec(), ncekit.CPC()])
@pytest.mark.parametrize("name", [schema.VOCABULARY, schema.WEIGHTS])
def test_a_vocabulary_too_large_to_store_is_refused_before_training(model, name, monkeypatch):
    monkeypatch.setattr(loop, "_Loop", None)
    monkeypatch.setitem(schema.MAX_BYTES, name, 100)
    with pytest.raises(InputError, match=f"its {name} would be"):
        model.fit(documents(30))


@pytest.mark.parametrize("name", schema.MAX_BYTES)
def test_a_file_over_its_limit_is_not_saved(name, tmp_path, monkeypatch):
    model = ncekit.load(MODELS / "lm")
    monkeypatch.setitem(schema.MAX_BYTES, name, 100)
    with pytest.raises(InputError, match=f"can't be saved: its {name}"):
        model.save(tmp_path / "m")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    "settings",
    [{"strict": 1}, {"device": torch.device("cpu")}, {"columns": pd.Index(["a"])}],
)
def test_settings_of_other_types_are_saved_so_that_they_load(settings, tmp_path):
    ncekit.load(MODELS / "density").set_params(**settings).save(tmp_path)
    assert ncekit.load(tmp_path).columns_


@pytest.mark.parametrize("settings", [{"seed": -1}, {"encoding": 5}, {"columns": print}])
def test_settings_that_wouldnt_load_are_not_saved(settings, tmp_path):
    with pytest.raises(InputError):
        ncekit.load(MODELS / "density").set_params(**settings).save(tmp_path / "m")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_figure_that_isnt_finite_is_saved_and_loaded(value, tmp_path):
    metrics = (model := ncekit.load(MODELS / "density"))._fitted.metrics
    metrics.log_z = replace(metrics.log_z, value=value)
    model.save(tmp_path)
    np.testing.assert_equal(ncekit.load(tmp_path).log_z_[0], value)


def test_a_model_is_saved_even_if_its_report_cant_be_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "render", lambda _: 1 / 0)
    with pytest.warns(InputWarning, match="report can't be drawn"):
        ncekit.load(MODELS / "density").save(tmp_path)
    assert ncekit.load(tmp_path).columns_
