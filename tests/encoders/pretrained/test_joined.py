"""Models of text that are joined, and the choice between English and multilingual ones."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from texts import labelled

import ncekit
from ncekit import InputError
from ncekit.data.text.modality import Text
from ncekit.encoders.pretrained.network import PretrainedNetwork

pytestmark = pytest.mark.usefixtures("hasty")
LINES = labelled(30)["text"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(labelled(30)).rename({"topic": "label"}).write_csv("lines.csv")


def test_joined_features_are_each_models_own_at_a_like_scale(tiny):
    names = [f"hf:{tiny(kind)}" for kind in ("bert", "t5")]
    halves = np.split(ncekit.load("+".join(names)).transform(LINES), 2, 1)
    for name, half in zip(names, halves, strict=True):
        alone = ncekit.load(name).transform(LINES)
        np.testing.assert_allclose(half / half.std(), alone / alone.std(), atol=0.01)
    assert 1 / 3 < halves[0].std(0).mean() / halves[1].std(0).mean() < 3


@pytest.mark.parametrize("part", range(3))
def test_a_classifier_of_any_part_reads_the_cache_and_needs_nothing_else(
    tiny, part, kept, monkeypatch
):
    source = "+".join(
        f"hf:{shutil.copytree(tiny(x), Path.cwd() / 'secret' / x)}" for x in ("bert", "t5")
    )
    with monkeypatch.context() as patch:
        patch.setattr("ncekit.labelling.task.pick", lambda _, x, *__: x[part * len(x) // 3])
        ncekit.label("lines.csv", "lines.csv", output="out", pretrained=source, minutes=0)
        patch.delattr(PretrainedNetwork, "__call__")
        cached = ncekit.load("out/classifier").predict_proba("lines.csv")
    for folder in (kept, "secret"):
        shutil.rmtree(folder)
    fresh = ncekit.load("out/classifier").predict_proba("lines.csv")
    np.testing.assert_allclose(cached, fresh, atol=0.01)
    assert not any(b"secret" in x.read_bytes() for x in Path("out/classifier").iterdir())


def test_joined_models_search_and_suggest(tiny):
    source = f"hf:{tiny('bert')}+hf:{tiny('t5')}"
    hits = ncekit.search(source, "lines.csv", like=LINES[7].upper(), n=1)
    assert hits.table["text"].to_pylist() == [LINES[7]]
    assert len(ncekit.suggest(source, "lines.csv", n=4).table) == 4


def test_only_models_of_text_are_joined(tiny):
    with pytest.raises(InputError, match="only models of text"):
        ncekit.load(f"hf:{tiny('bert')}+hf:{tiny('vit')}").transform(LINES)


@pytest.mark.parametrize(
    ("others", "is_english"),
    [
        (["whale", "xqzv", "https://example.org/wrzl 42", "🙂"] * 5, True),
        (["Der Bauer pflügt seinen Acker bei schönem Wetter."] * 15, False),
        (["lupa kata sandi", "kartu hilang"] * 30, False),
        (["我的卡还没有到,请问什么时候可以收到?"] * 30, False),
        (["कार्ड नहीं मिला"] * 90, False),
    ],
)
def test_text_that_is_partly_foreign_gets_the_multilingual_model(
    tiny, others, is_english, monkeypatch
):
    monkeypatch.setattr(Text, "PRETRAINED", english := f"hf:{tiny('bert')}")
    monkeypatch.setattr(Text, "MULTILINGUAL", multilingual := f"hf:{tiny('t5')}")
    few = pl.read_csv("lines.csv")[:3]
    result = ncekit.label(pl.DataFrame({"text": LINES + others}), few, minutes=0)
    assert result.kept == (english if is_english else multilingual)
