"""No output replaces an input, no stranger's folder is a model, and only the same run resumes."""

import json
import os
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.base import clone
from sounds import speech, write
from stored import CHIRP, LINES, STORED
from texts import documents, labelled

import ncekit
from ncekit import InputError, InputWarning

pytestmark = [
    pytest.mark.filterwarnings("ignore::ncekit.InputWarning"),
    pytest.mark.usefixtures("hasty"),
]
MODELS = STORED / "format-1"


def everything(folder):
    return {x: x.read_bytes() if x.is_file() else None for x in folder.rglob("*")}


def write_log(path, seed=0):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, np.random.default_rng(seed).normal(size=(90, 2)), "%+.3f", ",")
    return path


def spellings(file):
    """Other paths of the same file."""
    (home := file.parent.parent / "links").mkdir()
    (home / "folder").symlink_to(file.parent)
    (soft := home / f"soft{file.suffix}").symlink_to(file)
    os.link(file, hard := home / f"hard{file.suffix}")
    detours = (file.parent / x / file.name for x in (f"../{file.parent.name}", "new/.."))
    return [file, os.path.relpath(file), home / "folder" / file.name, soft, hard, *detours]


@pytest.mark.parametrize(
    ("command", "model"),
    [
        *[("score", x) for x in ("series", "density", "lm")],
        *[("embed", x) for x in ("series", "word2vec", "simclr")],
        *[("predict", x) for x in ("classifier", "detector", "text-classifier")],
        ("count", "detector"),
    ],
)
def test_no_spelling_of_an_input_is_taken_as_the_output(command, model, run, tmp_path):
    outputs = spellings(log := write_log(tmp_path / "logs/pump.csv"))
    before, in_folder = everything(tmp_path), model not in ("simclr", "classifier", "detector")
    for number, output in enumerate(outputs):
        data = log.parent if in_folder and number % 2 else log
        result = run(command, MODELS / model, data, "-o", output)
        assert result.status == 2 and "would be lost" in result.err, output
    assert everything(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "model", "name"),
    [
        ("embed {model} {log}", "series", "a.csv"),
        ("sample {model} -n 2", "density", "a.csv"),
        ("sample {model} -n 2", "lm", "a.txt"),
        ("export {model}", "word2vec", "a.bin"),
        ("export {model}", "cpc", "a.onnx"),
        ("predict {model} {log} --overwrite", "detector", "a.txt"),
    ],
)
def test_no_output_replaces_a_file_of_the_model(arguments, model, name, run, tmp_path):
    places = {"model": shutil.copytree(MODELS / model, tmp_path / "m"), "log": tmp_path / "x.csv"}
    write_log(places["log"])
    (tmp_path / name).symlink_to(tmp_path / "m/model.safetensors")
    before = everything(tmp_path)
    result = run(*(x.format(**places) for x in arguments.split()), "-o", tmp_path / name)
    assert "would be lost" in result.err and everything(tmp_path) == before


def test_the_page_of_scores_replaces_no_input(tmp_path):
    log = write_log(tmp_path / "a.csv.html")
    with pytest.raises(InputError, match="also an input"):
        ncekit.load(MODELS / "series").write_surprise(log, tmp_path / "a.csv")


def test_a_classifier_never_replaces_the_model_that_was_probed(tmp_path):
    model = shutil.copytree(MODELS / "text-cpc", tmp_path / "m")
    (tmp_path / "link").symlink_to(model)
    classifier = ncekit.probe(model, pd.DataFrame(labelled(30)), "topic").classifier
    for path in (model, tmp_path / "link", tmp_path / "new/../m"):
        with pytest.raises(InputError, match="the model itself"):
            classifier.save(path, overwrite=True)


def test_a_fit_never_replaces_its_data(tmp_path):
    model = shutil.copytree(MODELS / "lm", tmp_path / "m")
    with pytest.raises(InputError, match="also an input"):
        ncekit.Word2Vec().fit(model / "vocabulary.json", output=model, overwrite=True)


@pytest.mark.parametrize("command", ["embed", "score"])
def test_an_earlier_output_among_the_inputs_is_not_read_nor_lost(command, run, tmp_path):
    logs = write_log(tmp_path / "logs/a.csv").parent
    arguments = (command, MODELS / "series", logs, "-o", output := logs / "out.csv", "--json")
    first = run(*arguments).json
    again = run(*arguments)
    assert again.json == first and "isn't read as input" in again.err
    write_log(logs / "b.csv", 1)
    assert run(*arguments).json["rows"] == 2 * first["rows"]
    assert run("score", MODELS / "density", output, "-o", output).status == 2
    output.write_text(corrected := output.read_text() + "mine\n")
    assert run(*arguments).status == 2 and output.read_text() == corrected


def test_annotations_replace_no_log_beside_them(tmp_path):
    detector, logs = ncekit.load(MODELS / "detector"), write_log(tmp_path / "logs/a.txt").parent
    for output in (logs, logs / "a.txt"):
        with pytest.raises(InputError, match="also an input"):
            detector.label(logs / "a.txt", output, format="audacity", overwrite=True)


def test_annotations_beside_their_logs_are_not_read_as_logs(tmp_path):
    log = write_log(tmp_path / "logs/a.csv")
    paths = [str(write_log(tmp_path / f"marked/{n}.csv", n)) for n in range(8)]
    labels = pd.DataFrame({"path": paths, "label": ["busy", "idle"] * 4})
    classifier = ncekit.probe(ncekit.load(MODELS / "series"), labels).classifier

    def label():
        return classifier.label(log.parent, log.parent, format="audacity", overwrite=True)

    assert label() == label() and len(list(log.parent.iterdir())) == 2
    (marks := log.with_suffix(".txt")).write_text("1\t2\tbusy\n")
    with pytest.raises(InputError, match="also an input"):
        label()
    assert marks.read_text() == "1\t2\tbusy\n"


CHECKPOINT = safetensors.torch.save({"weight": torch.ones(1)}, {"format": "pt"})
STRANGERS = {
    "Next.js": {".next/BUILD_ID": b"17", "config.json": b"{}", "package.json": b"{}"},
    "transformers": {
        "config.json": b'{"model_type": "bert", "format": 1}',
        "model.safetensors": CHECKPOINT,
        "metrics.json": b"{}",
    },
    "checkpoint": {"checkpoint.safetensors": CHECKPOINT},
    "hidden": {".next/config.json": b"{}"},
    "lock": {".lock": b"4711"},
    "download": {"film.partial": b"half"},
}


@pytest.mark.parametrize("files", STRANGERS.values(), ids=STRANGERS)
def test_another_programs_folder_is_no_model(files, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    before = everything(tmp_path)
    for flag in ("resume", "overwrite"):
        with pytest.raises(InputError, match="holds other files"):
            ncekit.CPC(steps=1).fit([CHIRP], output=tmp_path, **{flag: True})
    with pytest.raises(InputError, match="isn't a model"):
        ncekit.load(tmp_path)
    assert everything(tmp_path) == before


def test_a_users_files_beside_a_model_are_kept(tmp_path):
    (tmp_path / ".gitkeep").touch()
    (model := ncekit.load(MODELS / "cpc")).save(tmp_path)
    for name in ("notes.txt", "vocabulary.json"):
        (tmp_path / name).write_text("mine")
    model.save(tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == (tmp_path / "vocabulary.json").read_text()


def test_an_output_is_finished_only_for_its_own_model_input_and_settings(tmp_path):
    model, log = ncekit.load(MODELS / "series"), write_log(tmp_path / "a.csv")

    def is_redone(data=log, **options):
        return model.embed(data, tmp_path / "out.npz", resume=True, **options).rows > 0

    assert is_redone() and not is_redone()
    log.touch()
    assert not is_redone()
    status = log.stat()
    os.utime(write_log(log, 1), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert log.stat().st_size == status.st_size and is_redone()
    assert is_redone(per="frame") and is_redone()
    next(model.module_.parameters()).data += 0.1
    assert is_redone()
    rows = CHIRP[:80].reshape(40, 2)
    assert [is_redone(x) for x in (rows, rows.copy(), -rows)] == [True, False, True]


def test_a_model_of_text_is_known_by_its_words_too(tmp_path):
    model, other = (ncekit.load(MODELS / "word2vec") for _ in range(2))
    words = other._fitted.vocabulary.words
    words[-2:] = words[-1], words[-2]
    assert model.embed(LINES, tmp_path / "a.csv").rows
    assert other.embed(LINES, tmp_path / "a.csv", resume=True).rows


def test_a_run_that_skipped_a_file_is_not_finished_for_a_strict_one(tmp_path):
    write(tmp_path / "in/a.wav", speech(1))
    (tmp_path / "in/b.wav").write_text("not sound")
    (model := ncekit.load(MODELS / "cpc")).embed(tmp_path / "in", tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"b\.wav"):
        model.set_params(strict=True).embed(tmp_path / "in", tmp_path / "a.csv", resume=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.csv", {}), ("a.txt", {}), ("marks", {"format": "raven", "overwrite": True})],
)
def test_resuming_never_loses_corrections(name, options, tmp_path, monkeypatch):
    detector, sound = ncekit.load(MODELS / "detector"), write(tmp_path / "a.wav", speech(2))
    detector.label(sound, output := tmp_path / name, threshold=0.01, **options)
    with pytest.warns(InputWarning, match="is finished"):
        detector.label(sound, output, threshold=0.01, resume=True, **options)

    def interrupted(*_):
        raise KeyboardInterrupt

    # A run that had leave to replace the file stops, and only then is the file corrected.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ncekit.encoders.spool.Spool.table", interrupted)
        detector.label(sound, output, threshold=0.02, **options | {"overwrite": True})
    (file := next(output.iterdir()) if output.is_dir() else output).write_text("corrected")
    for threshold in (0.01, 0.02):
        with pytest.raises(InputError, match="may hold your work"):
            detector.label(sound, output, threshold=threshold, resume=True, **options)
    assert file.read_text() == "corrected"


def test_annotations_of_another_run_are_made_again(tmp_path):
    detector, sound = ncekit.load(MODELS / "detector"), write(tmp_path / "a.wav", speech(2))
    detector.label(sound, output := tmp_path / "a.txt", threshold=0.01)
    for other in ({"threshold": 0.02}, {"threshold": 0.01, "format": "raven"}):
        assert detector.label(sound, output, resume=True, **other).recordings == 1


def test_marks_that_are_saved_during_a_run_are_kept(tmp_path, decoded):
    sound = write(tmp_path / "a.wav", speech(2))
    decoded.before = lambda _: (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(InputError, match="saved during this run"):
        ncekit.load(MODELS / "detector").label(sound, tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_data_in_memory_is_finished_only_if_its_values_are_the_same(tmp_path):
    def series():
        frame = pd.DataFrame({"0": [1.0, 2.0], "1": [3.0, 5.0]})
        arrays = [np.zeros((4, 2)), np.zeros((2, 2, 2)), [np.zeros((2, 2))] * 2, torch.ones(4, 2)]
        return [frame, frame[::-1], frame.set_axis([5, 6]), frame.assign(note="x"), *arrays]

    kinds = {
        "series": series,
        "word2vec": lambda: [["a b c"], ["a b c", "d"], [["a", "b", "c"]]],
        "simclr": lambda: [[Image.new("L", (2, 2), shade)] for shade in (0, 1)],
    }
    for name, samples in kinds.items():
        embed = partial(ncekit.load(MODELS / name).embed, output=tmp_path / "a.npz", resume=True)
        for data, same in zip(samples(), samples(), strict=True):
            assert embed(data).rows and not embed(same).rows


def sounds(path, seed):
    return write(path / "a.wav", speech(8, seed))


def texts(path, seed):
    (path / "a.txt").write_text("\n".join(documents(12, seed=seed)))


def images(path, seed):
    for n, pixels in enumerate(np.random.default_rng(seed).integers(256, size=(40, 16, 16))):
        Image.fromarray(pixels.astype(np.uint8)).save(path / f"{n}.png")


@pytest.mark.parametrize(
    ("model", "fill"),
    [
        (ncekit.CPC(steps=1, width=8), sounds),
        (ncekit.LanguageModel(steps=1, width=8), texts),
        (ncekit.SimCLR(steps=1, width=8, size=16, batch_size=8), images),
    ],
)
def test_a_model_is_finished_only_for_its_own_data_and_settings(model, fill, tmp_path):
    fill(tmp_path, 0)
    model.fit(tmp_path, output=(output := tmp_path / "model"))
    before = everything(output)
    fill(tmp_path, 0)
    (tmp_path / "fit.log").write_text("no data")
    with pytest.warns(InputWarning, match=r"is left as it is\.$"):
        clone(model).set_params(device="cpu").fit(tmp_path, output=output, resume=True)
    with pytest.raises(InputError, match="with seed 0, and this run has 1"):
        clone(model).set_params(seed=1).fit(tmp_path, output=output, resume=True)
    fill(tmp_path, 1)
    with pytest.raises(InputError, match="other data"):
        model.fit(tmp_path, output=output, resume=True)
    assert everything(output) == before


def test_a_checkpoint_knows_its_data_and_an_early_one_still_resumes(tmp_path, ctrl_c):
    ctrl_c(0)
    model, rows = ncekit.CPC(steps=3, width=8, kind="series"), np.sin(np.arange(600.0) ** 1.3)
    model.fit(rows[:, None], output=tmp_path)
    with pytest.raises(InputError, match="began with"):
        model.fit(rows[::-1, None], output=tmp_path, resume=True)

    file = tmp_path / "checkpoint.safetensors"
    with safetensors.safe_open(file, "pt") as stored:
        notes = stored.metadata()
    identity = json.loads(notes["identity"])
    del identity["data content"]
    identity["roles"] = {k: x for k, x in identity["roles"].items() if x is not None}
    tensors = safetensors.torch.load(file.read_bytes())
    file.write_bytes(safetensors.torch.save(tensors, notes | {"identity": json.dumps(identity)}))
    assert model.fit(rows[:, None], output=tmp_path, resume=True)._fitted.metrics.run.steps == 3
