import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

import ncekit
from ncekit import InputError, InputWarning

RNG = np.random.default_rng


@pytest.fixture(autouse=True)
def brief(shrink):
    shrink("training of critics")


def gaussians(nats, width=1, count=1500):
    x, other = RNG(0).normal(size=(2, count, width))
    rest = math.exp(-2 * nats / width)
    return x, math.sqrt(1 - rest) * x + math.sqrt(rest) * other


@pytest.mark.parametrize(
    ("method", "kind"),
    [(x, "lower bound") for x in ("auto", "nwj")]
    + [(x, "estimate") for x in ("dv", "smile", "entropy")],
)
def test_each_method_finds_the_information_and_says_what_it_is(method, kind):
    x, y = gaussians(0.7)
    result = ncekit.mutual_information(np.exp(x), y**3, method=method)
    assert result.nats == pytest.approx(0.7, abs=0.08)
    assert result.interval[0] < result.nats < result.interval[1] < result.nats + 0.1
    assert (result.kind, result.saturated) == (kind, False)


def test_the_default_gets_past_the_cap_that_infonce_flags():
    x, y = gaussians(10, width=5)
    capped, free = (ncekit.mutual_information(x, y, method=m) for m in ("infonce", "auto"))
    assert (capped.saturated, capped.nats <= capped.cap) == (True, True)
    assert (free.saturated, free.kind) == (False, "estimate")
    assert free.nats == pytest.approx(10, rel=0.05)


def test_a_dependence_with_no_correlation_is_found():
    x, y = gaussians(1.0)
    folded = np.exp(x) * RNG(1).choice([-1, 1], x.shape)
    assert ncekit.mutual_information(folded, y).nats == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("copies", [1, 2])
def test_independent_data_has_none_even_with_copied_rows(copies):
    x, y = (np.r_[z, z[: 900 * (copies - 1)]] for z in gaussians(0, width=4, count=1000))
    result = ncekit.mutual_information(x, y)
    assert (result.nats < 0.02, result.interval[0]) == (True, 0)


def test_discrete_columns_give_their_plug_in_figure_by_counts_and_by_critics(monkeypatch):
    monkeypatch.setattr("ncekit.nce.information.critics.STEPS", 200)
    x = RNG(0).integers(4, size=2000)
    y = np.where(RNG(1).random(2000) < 0.3, RNG(2).integers(4, size=2000), x)
    assert ncekit.mutual_information(x, y).nats == pytest.approx(mutual_info_score(x, y), abs=0.005)
    result = ncekit.mutual_information(np.array([*"abcd"])[x], y, method="infonce")
    assert result.nats == pytest.approx(mutual_info_score(x, y), abs=0.04)
    assert "discrete" in result.summary


def test_a_function_of_x_is_saturated():
    x = RNG(0).normal(size=200)
    assert ncekit.mutual_information(x, np.exp(x)).saturated


def test_gaps_are_left_out_aloud_and_unequal_sides_refused():
    x, y = gaussians(1, count=100)
    x[:10] = np.nan
    with pytest.warns(InputWarning, match="10 of 100"):
        assert ncekit.mutual_information(pd.DataFrame(x), y, method="entropy").pairs == 90
    with pytest.raises(InputError, match="must be pairs"):
        ncekit.mutual_information(x, y[1:])
