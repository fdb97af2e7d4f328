"""Feature names, and data frames as output."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stored import CHIRP, IMAGES, LINES, STORED
from texts import labelled

import ncekit

LOG = CHIRP[:80].reshape(40, 2)
INPUTS = {"cpc": [CHIRP], "paper": [CHIRP], "series": LOG, "word2vec": LINES, "text-cpc": LINES}
INPUTS |= dict.fromkeys(["image-cpc", "simclr", "moco", "deep-infomax"], IMAGES)


def stored(name):
    return ncekit.load(STORED / "format-1" / name)


@pytest.mark.parametrize("name", INPUTS)
def test_each_feature_has_a_name_in_each_container(name):
    model = stored(name)
    rows, names = model.transform(INPUTS[name]), model.get_feature_names_out()
    assert isinstance(rows, np.ndarray) and names.dtype == object
    assert names.tolist() == [f"{type(model).__name__.lower()}{n}" for n in range(rows.shape[1])]
    for library in (pd, pl):
        frame = model.set_output(transform=library.__name__).transform(INPUTS[name])
        assert isinstance(frame, library.DataFrame) and list(frame.columns) == names.tolist()
        np.testing.assert_allclose(frame.to_numpy(), rows, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", [x for x in ncekit.__all__ if hasattr(getattr(ncekit, x), "fit")])
def test_names_need_a_fit(name):
    model = getattr(ncekit, name)()
    assert hasattr(model, "get_feature_names_out") == hasattr(model, "transform")
    if hasattr(model, "transform"):
        with pytest.raises(NotFittedError):
            model.get_feature_names_out()


@pytest.mark.filterwarnings("ignore")
def test_a_cloned_pipeline_gives_a_frame_with_the_index_of_its_input():
    table = pd.DataFrame(labelled(60)).assign(size=1.5).set_axis(range(200, 80, -2))
    words = make_pipeline(ncekit.Word2Vec(width=20, steps=1, threads=1), StandardScaler())
    columns = make_column_transformer((words, ["text"]), ("passthrough", ["size"]))
    pipeline = clone(columns.set_output(transform="pandas"))
    frame = pipeline.fit_transform(table)
    assert frame.index.equals(table.index) and frame.notna().all(axis=None)
    assert list(frame) == list(pipeline.get_feature_names_out())
    assert list(frame)[19:] == ["pipeline__word2vec19", "passthrough__size"]


@pytest.mark.parametrize("options", [{}, {"per": "frame"}, {"features": "z"}])
def test_a_frame_that_is_one_series_may_give_any_number_of_rows(options):
    model = stored("series")
    log = pd.DataFrame(np.tile(LOG, (3, 1)), columns=model._fitted.modality.roles.channels)
    rows = model.transform(log, **options)
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_allclose(model.transform(log, **options).to_numpy(), rows, atol=1e-6)
        assert isinstance(model.set_output(transform="default").transform(log), np.ndarray)


def test_an_unknown_container_is_refused():
    with pytest.raises(ncekit.InputError, match="one of default, pandas, polars, not 'arrow'"):
        ncekit.CPC().set_output(transform="arrow")
