import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pictures import write_classes
from sounds import field, write
from texts import labelled
from tiny_models import write_model

import ncekit
from ncekit.labelling import workspace

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_blobs(sizes, seed=0, noise=25):
    """Images around one random image for each class. Returns each one's class."""
    rng, classes = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    centres = rng.uniform(80, 170, (len(sizes), 16, 16, 3))
    pixels = centres[classes] + rng.normal(0, noise, (len(classes), 16, 16, 3))
    np.save("blobs.npy", pixels.clip(0, 255).astype(np.uint8))
    return classes


def rows_for(rows, classes, n=10):
    known = pd.DataFrame({"path": "blobs.npy", "row": rows, "label": classes[rows]})
    found = ncekit.suggest("classic", "blobs.npy", known if len(rows) else None, n=n, kind="image")
    return [int(row) for row in found.table["row"].to_pylist()]


@pytest.mark.parametrize("seed", range(3))
def test_a_first_round_has_every_group(seed):
    classes = write_blobs([100, 60, 40, 30, 20, 20, 10, 10], seed)
    assert set(classes[rows_for([], classes)]) == set(range(8))


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_with_no_label_is_found_in_one_round(seed):
    classes = write_blobs([200, 200, 200, 6], seed)
    known = [*range(5), *range(200, 205), *range(400, 405)]
    chosen = rows_for(known, classes)
    assert 3 in classes[chosen] and len({*chosen} - {*known}) == 10


def test_rounds_fill_one_table_that_probe_reads_and_calls_biased(run, corpus, saved, hasty):
    shutil.copytree(corpus / "recordings", "recordings")
    words = {x.name: x.name.split("_")[0] for x in Path("recordings").rglob("*.wav")}
    for number in range(1, 4):
        assert not run("suggest", saved, "recordings", "-o", "work/a.csv", "--append").status
        table = pd.read_csv("work/a.csv", dtype=str)
        assert list(table)[:3] == ["path", "label", "chosen"] and table["path"].is_unique
        assert len(table) == 10 * number and table["label"][-10:].isna().all()
        table["label"] = [words[Path(path).name] for path in table["path"]]
        table.loc[0, "label"] = None  # Left empty, it isn't suggested again.
        table.assign(note="mine").to_csv("work/a.csv", index=False)
    result = run("probe", "classic", "work/a.csv")
    assert "biased" in result.out and "biased" in result.err


def test_a_probe_tests_only_on_the_random_sample(hasty):
    """The chosen rows have wrong labels, so a test on them would show."""
    table = pd.DataFrame(labelled(90)).assign(chosen=["random"] * 75 + ["suggested"] * 15)
    table.loc[75:, "topic"] = np.roll(table["topic"][75:], 1)
    result = ncekit.probe("classic", table, "topic")
    assert np.sum(result.confusion.counts) == 75
    assert result.value > ncekit.probe("classic", table.drop(columns="chosen"), "topic").value + 0.1


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_long_recordings_get_windows_that_avoid_the_marks(run, suffix):
    Path("marks").mkdir()
    for seed in range(2):
        sound, starts = field(12, seed)
        write(Path(f"field/{seed}.wav"), sound)
        Path(f"marks/{seed}.txt").write_text("".join(f"{x}\t{x + 0.3}\towl\n" for x in starts))
    found = ncekit.suggest("classic", "field", n=5, output=f"out/a.{suffix}").table.to_pandas()
    assert list(found) == ["path", "start", "end", "label", "chosen"]
    assert (found["end"] - found["start"] == 1).all()
    rest = ncekit.suggest("classic", "field", f"out/a.{suffix}", n=99).table.to_pandas()
    assert len(rest) == 24 - 5 and rest.merge(found).empty
    marked = ncekit.suggest("classic", "field", "marks", n=200)
    assert marked.labelled == 6 and len(marked.table) == 80 - 6


def test_text_is_suggested_once_and_its_own_table_can_hold_the_labels():
    table = pd.DataFrame(labelled(30))
    table.loc[6:, "topic"] = None
    pd.concat([table, table[-5:]]).to_csv("a.csv", index=False)
    found = ncekit.suggest("classic", "a.csv", "a.csv", n=99)
    assert found.classes == ["farm", "school", "sea"]
    assert sorted(found.table["text"].to_pylist()) == sorted({*table["text"][6:]})
    ncekit.suggest("classic", "a.csv", n=4, output="a.csv", append=True)
    after = pd.read_csv("a.csv")
    assert len(after) == 35 and after["chosen"].count() == 4


def test_labels_outside_the_data_are_learned_from_and_choose_a_layer():
    source = f"hf:{write_model(Path('model'), 'dinov2')}"
    write_classes(Path("known"), 12)
    write_classes(Path("new"), 25, seed=1)
    found = ncekit.suggest(source, "new", "known", n=99)
    assert (found.items, found.labelled, found.classes) == (25, 12, ["flat", "steep"])
    assert all("new" in Path(path).parts for path in found.table["path"].to_pylist())


def test_a_large_archive_is_sampled_and_keeps_its_labels(monkeypatch):
    monkeypatch.setattr(workspace, "MAX_ITEMS", 40)
    classes = write_blobs([100, 100])
    known = pd.DataFrame({"path": "blobs.npy", "row": range(95, 105), "label": classes[95:105]})
    with pytest.warns(ncekit.InputWarning, match="Of the 200 items, a random 40"):
        found = ncekit.suggest("classic", "blobs.npy", known, kind="image")
    assert (found.items, found.labelled) == (40, 10)


@pytest.mark.parametrize("count", [1, 2, 3, 21])
def test_the_smallest_data_is_all_suggested(count):
    lines = [f"the {number} same words" for number in range(count)]
    assert len(ncekit.suggest("classic", lines, n=30).table) == count


def test_labels_are_never_replaced_unasked(run):
    write_classes(Path("photos"), 12)
    command = ["suggest", "classic", "photos", "-n", 3, "-o", "a.csv"]
    assert not run(*command).status and not run(*command).status
    pd.read_csv("a.csv").assign(label=["x", "y", "x"]).to_csv("a.csv", index=False)
    before = Path("a.csv").read_bytes()
    for flags in ([], ["--labels", "a.csv"]):
        result = run(*command, *flags)
        assert result.status == 2 and "--append" in result.err
        assert Path("a.csv").read_bytes() == before
    for text in (before.replace(b"label", b"species"), before.replace(b".png", b".gone"), b"a\n1"):
        Path("b.csv").write_bytes(text)
        assert run(*command[:-1], "b.csv").status == 2 and Path("b.csv").read_bytes() == text
    shutil.copy("a.csv", "all.csv")
    assert not run(*command, "--labels", "all.csv", "--overwrite").status
    assert {*pd.read_csv("a.csv")["path"]}.isdisjoint(pd.read_csv("all.csv")["path"])
    assert not run(*command, "--labels", "all.csv", "--append").status
    assert pd.concat(map(pd.read_csv, ["a.csv", "all.csv"]))["path"].nunique() == 9
