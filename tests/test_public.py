"""What users rely on: names, and scikit-learn's conventions."""

import pytest
import surface
from sklearn.utils import estimator_checks

import ncekit
from ncekit import cli

MODELS = [x for name in ncekit.__all__ if hasattr(x := getattr(ncekit, name), "fit")]


def test_the_public_names_and_signatures_are_those_of_the_reference():
    """To add to them, run tests/surface.py. Nothing that a release had may go."""
    assert surface.page() == surface.PAGE.read_text(encoding="utf-8")


def test_every_method_is_exported():
    assert len(MODELS) == len([name for name in cli.build()["fit"] if name[0] != "-"])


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
        "model.VALIDATION_ROWS",
        "model.SHOWN_SAMPLES",
    ):
        monkeypatch.setattr(f"ncekit.nce.density.{name}", 64)
    estimator_checks.check_estimator(
        ncekit.Density(steps=1, noise="gaussian", width=8),
        expected_failed_checks={"check_fit1d": "A flat array is one column."},
    )
