import json
from pathlib import Path

import numpy as np
import pytest
from sounds import contents, cut_in_half

import ncekit
from ncekit import InputError

STORED = Path(__file__).parent / "stored"
CHIRP = np.sin(np.linspace(10, 70, 8000) ** 2)
LINES = ["The sailor rows.", "A zebra's harbours"]
IMAGES = (1 + CHIRP[:2400].reshape(2, 20, 20, 3)) / 2
ANSWERS = {
    "cpc": lambda model: model.transform([CHIRP])[0],
    "paper": lambda model: model.transform([CHIRP])[0],
    "classifier": lambda model: model.predict_proba([CHIRP])[0],
    "detector": lambda model: model.predict_proba([CHIRP], per="frame")[:, 1],
    "lm": lambda model: model.score_samples(LINES),
    "word2vec": lambda model: model.transform(LINES),
    "text-cpc": lambda model: model.transform(LINES),
    "text-classifier": lambda model: model.predict_proba(LINES),
    "image-cpc": lambda model: model.transform(IMAGES),
    "simclr": lambda model: model.transform(IMAGES),
    "moco": lambda model: model.transform(IMAGES),
    "deep-infomax": lambda model: model.transform(IMAGES),
    "image-classifier": lambda model: model.predict_proba(IMAGES),
    "agent": lambda model: model.act({"x": CHIRP[:2], "n": 1, "eye": IMAGES[0]})[1][0].ravel(),
    "series": lambda model: model.surprise(CHIRP[:80].reshape(40, 2)),
    "density": lambda model: model.score_samples(CHIRP[:20].reshape(10, 2)),
    "flow": lambda model: model.score_samples(CHIRP[:20].reshape(10, 2)),
}


@pytest.mark.parametrize("path", sorted(STORED.glob("format-*/*")), ids=str)
def test_models_of_every_format_open_and_give_what_they_gave(path):
    got = ANSWERS[path.name](ncekit.load(path))
    np.testing.assert_allclose(got, np.loadtxt(path / "answer.txt"), atol=2e-3)


def test_a_model_works_after_a_move_and_keeps_its_settings(model, tmp_path):
    model.save(tmp_path / "a")
    moved = ncekit.load((tmp_path / "a").rename(tmp_path / "b"))
    assert set(contents(tmp_path / "b")) == {
        "config.json",
        "model.safetensors",
        "metrics.json",
        "report.html",
    }
    assert (moved.get_params(), moved.verdict_) == (model.get_params(), model.verdict_)
    np.testing.assert_array_equal(moved.transform([CHIRP]), model.transform([CHIRP]))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "metrics.json"])
@pytest.mark.parametrize("damage", [cut_in_half, Path.unlink, lambda path: path.write_text("[]")])
def test_a_damaged_file_is_named(model_folder, name, damage):
    damage(model_folder / name)
    with pytest.raises(InputError, match=name):
        ncekit.load(model_folder)


@pytest.mark.parametrize("value", [None, "x", -1, 10**12])
def test_any_damaged_size_is_refused(model_folder, value):
    path = model_folder / "config.json"
    whole = path.read_text()
    for name in ("kind", "preset", "rate", "width", "window", "horizon", "batch_size"):
        config = json.loads(whole)
        plan = config["network"]["plan"]
        (plan if name in plan else plan["domain"])[name] = value
        path.write_text(json.dumps(config))
        with pytest.raises(InputError, match=f"damaged.*{name}"):
            ncekit.load(model_folder)


def test_a_newer_model_asks_for_an_upgrade(model_folder):
    (model_folder / "config.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        ncekit.load(model_folder)


def test_a_failed_save_leaves_the_old_model_whole(model, model_folder, monkeypatch):
    before, write = contents(model_folder), Path.write_bytes

    def full(path, content):
        if "report" in path.name:
            raise OSError(28, "No space left on device")
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(InputError, match="No space"):
        model.set_params(seed=5).save(model_folder, overwrite=True)
    assert contents(model_folder) == before


def test_a_folder_of_other_files_is_never_overwritten(model, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        model.save(tmp_path, overwrite=True)
