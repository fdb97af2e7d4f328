"""The names in a model folder change only by a migration."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from stored import STORED

import ncekit
from ncekit.outputs import folder
from ncekit.outputs.folder import migrations, writing
from ncekit.outputs.folder.schema import Config
from ncekit.training.network import class_inside


def paths(value, above):
    """The path of every key that has a value, within nested objects and lists."""
    if isinstance(value, dict):
        for key, x in value.items():
            if x is not None:
                yield from (f"{above}.{key}", *paths(x, f"{above}.{key}"))
    elif isinstance(value, list | tuple):
        for x in value:
            yield from paths(x, above)


def names_lost(source, copy):
    """The names in a folder, after its migrations, that nothing reads.

    Saving leaves samples of the data out of the metrics, so those are compared as they are decoded.
    """
    ncekit.load(source).save(copy)
    stored = folder.read(source)
    metrics = msgspec.to_builtins(stored.decode_metrics(class_inside(stored).METRICS))
    before = {"config": vars(stored.config), "metrics": stored.metrics}
    after = {"config": vars(folder.read(copy).config), "metrics": metrics}
    return set(paths(before, "")) - set(paths(after, ""))


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    monkeypatch.setattr(writing, "render", lambda _: "")


@pytest.mark.parametrize(
    "source", sorted(STORED.glob("format-*/*")), ids=lambda x: f"{x.parent.name}/{x.name}"
)
def test_every_stored_name_is_still_read_or_has_a_migration(source, tmp_path):
    """A field that is renamed, and has a default, would otherwise lose its value in silence."""
    assert not names_lost(source, tmp_path / "copy"), "Add a step to migrations.py."


def test_a_name_that_nothing_reads_is_noticed(tmp_path):
    source = shutil.copytree(STORED / "format-1/cpc", tmp_path / "source")
    metrics = json.loads((source / "metrics.json").read_text(encoding="utf-8"))
    migrations.rename(metrics["run"], "best_step", "kept_step")
    (source / "metrics.json").write_text(json.dumps(metrics), encoding="utf-8")
    assert names_lost(source, tmp_path / "copy") == {".metrics.run.kept_step"}


def test_metrics_that_a_probe_rewrote_in_an_older_folder_are_not_migrated_again(tmp_path):
    path = shutil.copytree(STORED / "format-1/classifier", tmp_path / "old")
    ncekit.load(path).save(tmp_path / "new")
    shutil.copy(tmp_path / "new/metrics.json", path)
    assert folder.read(path).metrics == folder.read(tmp_path / "new").metrics


def test_a_pretrained_model_of_format_1_keeps_its_pooled_output():
    card = {"name": "hf:model", "input": {"own_pooling": True}}
    config = {"format": 1, "inside": "pretrained images", "network": card}
    migrations.migrate(config, {}, {"about": {}})
    assert config["network"]["input"] == {"pooled_output": True}


def test_the_manual_states_every_entry_of_the_configuration():
    page = (Path(__file__).parents[2] / "docs/files.md").read_text(encoding="utf-8")
    table = page.partition("### The configuration")[2].partition("\n## ")[0]
    stated = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    assert stated == [x.name for x in dataclasses.fields(Config)]
