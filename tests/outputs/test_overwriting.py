"""Every writer follows one rule: it replaces only what ncekit wrote, unless told to overwrite."""

import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sounds import speech, write
from stored import STORED

import ncekit
from ncekit import InputError

pytestmark = [
    pytest.mark.filterwarnings("ignore::ncekit.InputWarning"),
    pytest.mark.usefixtures("sketchy", "no_gallery"),
]
MODELS = STORED / "format-1"
WRITERS = [
    "embed {}/cpc clips -o out.npz",
    "embed classic clips -o out.parquet",
    "predict {}/classifier clips -o out.csv",
    "predict {}/detector clips/0.wav --threshold 0.01 -o out.txt",
    "count {}/detector clips -o out.csv",
    "search classic clips --like clips/0.wav -n 2 -o out.csv",
    "suggest classic clips -n 2 -o out.csv",
    "score {}/series log.npy -o out.csv",
    "score {}/density log.npy -o out.csv",
    "score {}/lm lines.txt -o out.csv",
    "sample {}/density -n 2 -o out.csv",
    "sample {}/lm -n 2 -o out.txt",
    "export {}/word2vec -o out.vec",
    "export {}/simclr -o out.onnx",
    "mi table.csv --y a --chart out.png",
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write(tmp_path / f"clips/{number}.wav", speech(1, number))
    np.save("log.npy", rows := np.random.default_rng(0).normal(size=(60, 2)))
    pd.DataFrame(rows, columns=["a", "b"]).to_csv("table.csv", index=False)
    Path("lines.txt").write_text("The sailor rows.\n")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("line", WRITERS)
def test_a_users_file_is_replaced_only_with_overwrite(line, run):
    arguments = [x.format(MODELS) for x in line.split()]
    (output := Path(arguments[-1])).write_text(mine := "path,label\nclips/0.wav,owl\n")
    output.chmod(0o600)
    refused = run(*arguments)
    assert refused.status == 2 and "--overwrite" in refused.err and output.read_text() == mine

    assert run(*arguments, "--overwrite").status == 0
    assert output.read_bytes() != mine.encode() and mode(output) == 0o600
    assert run(*arguments).status == 0

    output.chmod(0o400)
    assert "is read-only" in run(*arguments).err
    output.chmod(0o640)
    output.write_bytes(edited := output.read_bytes() + b"\n")
    assert run(*arguments).status == 2 and output.read_bytes() == edited


def test_an_output_is_still_ours_after_a_move_and_a_link_stays_a_link():
    model = ncekit.load(MODELS / "series")
    model.embed("log.npy", "a.csv")
    Path("link.csv").symlink_to(moved := Path("a.csv").rename("b.csv"))
    model.embed("log.npy", "link.csv", per="frame")
    assert Path("link.csv").is_symlink() and "time" in pd.read_csv(moved)


def test_a_replaced_model_keeps_its_permissions():
    (model := ncekit.load(MODELS / "cpc")).save(folder := Path("model"))
    for file in folder.iterdir():
        file.chmod(0o600)
    model.save(folder, overwrite=True)
    assert set(map(mode, folder.iterdir())) == {0o600}


def test_without_receipts_a_new_output_is_written_and_an_old_one_is_kept(monkeypatch):
    monkeypatch.setenv("NCEKIT_CACHE", "table.csv")
    model = ncekit.load(MODELS / "series")
    assert model.embed("log.npy", "a.csv").rows == 1
    with pytest.raises(InputError, match="--overwrite"):
        model.embed("log.npy", "a.csv")


def test_records_are_bounded_and_outlive_damage(kept, shrink):
    shrink("records of outputs")
    model = ncekit.load(MODELS / "series")
    model.embed("log.npy", "a.csv")
    for file in filter(Path.is_file, kept.rglob("*")):
        file.write_bytes(b"not a database" * 100)
    for number in range(1, 6):
        model.embed([np.full((9, 2), number)], f"{number}.csv")
    model.embed("log.npy", "5.csv")
    with pytest.raises(InputError, match="--overwrite"):
        model.embed("log.npy", "1.csv")


@pytest.mark.parametrize("refusals", [2, 100])
def test_a_file_that_windows_holds_is_tried_again_and_then_named(refusals, monkeypatch, shrink):
    model, attempts, replace = ncekit.load(MODELS / "series"), [], Path.replace
    model.embed("log.npy", "a.csv")
    before = Path("a.csv").read_bytes()

    def held(source, target):
        if Path(target).name == "a.csv" and len(attempts) < refusals:
            attempts.append(error := PermissionError(13, "Access is denied"))
            error.winerror = 5
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    shrink("waits for a held file")
    if refusals == 2:
        assert model.embed("log.npy", "a.csv", per="frame").rows > 1
    else:
        with pytest.raises(InputError, match=r"a\.csv: .* another program has it open"):
            model.embed("log.npy", "a.csv", per="frame")
    assert (Path("a.csv").read_bytes() == before) == (refusals == 100)
