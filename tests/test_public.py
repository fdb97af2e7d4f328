"""What users rely on: names, scikit-learn's conventions, and the way to add a method."""

import json
import re
from pathlib import Path

import pytest
import surface
from pictures import write_classes
from sklearn.utils import estimator_checks
from sounds import speech, write

import ncekit
from ncekit import catalogue

MODELS = [getattr(ncekit, method.name) for method in catalogue.METHODS.values()]
# What the page says to do, with the catalogue's lines added from outside.
EXTENDED = """
import sys
from pathlib import Path
from ncekit import catalogue
from ncekit.catalogue import Method

method, method_line, domain, domain_line = sys.argv[1:5]
catalogue.METHODS |= eval(f"{{{method_line}}}")
catalogue.MODALITIES |= eval(f"{{{domain_line}}}")
Path("pairs.py").write_text(method)
Path("birds.py").write_text(domain)

class Finder:
    def find_spec(name, *_):
        if name in ("ncekit.methods.images.pairs", "ncekit.modalities.birds"):
            return importlib.util.spec_from_file_location(name, name.split(".")[-1] + ".py")

import importlib.util, ncekit.cli
sys.meta_path.append(Finder)
for line in sys.argv[5:]:
    ncekit.cli.main(line.split())
"""


def test_the_public_names_and_signatures_are_those_of_the_reference():
    """To add to them, run tests/surface.py. Nothing that a release had may go."""
    assert surface.page() == surface.PAGE.read_text(encoding="utf-8")


def test_every_method_is_exported():
    assert {model.__name__ for model in MODELS} <= set(ncekit.__all__)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "valid_tag_types",
        "estimator_repr",
        "no_attributes_set_in_init",
        "do_not_raise_errors_in_init_or_set_params",
        "mixin_order",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
    ],
)
def test_scikit_learns_checks_that_need_no_data(model, check):
    getattr(estimator_checks, f"check_{check}")(model.__name__, model())


@pytest.mark.filterwarnings("ignore")
def test_a_density_passes_scikit_learns_checks_on_data(monkeypatch):
    for name in (
        "energy.MIN_Z_SAMPLES",
        "energy.MAX_Z_SAMPLES",
        "energy.CHUNK",
        "recipe.VALIDATION_ROWS",
        "recipe.SHOWN_SAMPLES",
    ):
        monkeypatch.setattr(f"ncekit.methods.density.{name}", 64)
    estimator_checks.check_estimator(
        ncekit.Density(steps=1, noise="gaussian", width=8),
        expected_failed_checks={"check_fit1d": "A flat array is one column."},
    )


def test_a_method_or_a_domain_is_one_file_and_one_line(launch, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
    monkeypatch.chdir(write_classes(tmp_path / "photos", 16).parent)
    write(tmp_path / "a.wav", speech(6))
    process = launch(
        *("-c", EXTENDED, *re.findall(r"```py\n(.*?)\n```", page, re.DOTALL)),
        "fit pairs photos -o m --steps 2 --width 8 --json",
        "embed m photos -o e.npz --json",
        "fit cpc a.wav -o n --kind birds --steps 2 --width 8 --json",
        "embed n a.wav -o e.npz --json",
    )
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    pairs, photos, birds, sound = map(json.loads, out.splitlines())
    assert (
        pairs["about"]["Model"].startswith("Pairs") and "windows of 1.5 s" in birds["about"]["Task"]
    )
    assert (photos["rows"], sound["rows"]) == (16, 1)
