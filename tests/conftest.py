import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import ncekit
from ncekit.cli import main
from ncekit.data.synthetic import write_corpus


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """192 generated words in `recordings`, and `labels.csv` for 96 of them."""
    return write_corpus(tmp_path_factory.mktemp("corpus"), speakers=6, takes=4, labelled=2).parent


@pytest.fixture(scope="session")
def saved(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    ncekit.CPC(steps=300, width=96, batch_size=16).fit(corpus / "recordings", output=path)
    return path


@pytest.fixture
def model(saved):
    return ncekit.load(saved)


@pytest.fixture
def model_folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def data():
    if not os.environ.get("NCEKIT_DATA"):
        pytest.skip("NCEKIT_DATA doesn't name the public data sets: see docs/benchmarks.md")
    return Path(os.environ["NCEKIT_DATA"])


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        value = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=value)

    return run
