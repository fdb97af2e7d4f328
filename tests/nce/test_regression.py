import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from scipy import stats
from torch import nn
from torch.distributions import Normal

import ncekit
from ncekit import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::ncekit.InputWarning")
RNG = np.random.default_rng
X = np.c_[RNG(100).normal(size=400), RNG(101).integers(2, size=400)]
ETA, DESIGN = 0.5 + X @ [0.7, -0.5], sm.add_constant(X)
COUNTS, HEIGHTS = RNG(2).poisson(np.exp(ETA)), RNG(3).normal(ETA, 0.2)


def logistic(y, x, p):
    return y * (p[0] + x @ p[1:])


def poisson(y, x, p):
    return logistic(y, x, p) - torch.lgamma(y + 1)


def gaussian(y, x, p):
    return -(((y - p[0] - x @ p[1:3]) / p[3].exp()) ** 2) / 2


def exponential(y, x, p):
    return -y * (-p[0] - x @ p[1:]).exp()


def fit(model, y, x=X, **options):
    return ncekit.estimate(model, np.zeros(3 + (model is gaussian)), y, covariates=x, **options)


EXACT = {
    "binary": (logistic, 1.0 * (RNG(4).logistic(ETA) > 0), sm.families.Binomial(), None),
    "counts": (poisson, COUNTS, sm.families.Poisson(), None),
    "large counts": (poisson, RNG(5).poisson(np.exp(5 + ETA)), sm.families.Poisson(), None),
    "continuous": (gaussian, HEIGHTS, sm.families.Gaussian(), None),
    "positive": (
        exponential,
        RNG(6).exponential(np.exp(ETA)),
        sm.families.Gamma(sm.families.links.Log()),
        (0, None),
    ),
}


@pytest.mark.parametrize("outcome", EXACT)
def test_an_unnormalised_regression_gives_what_its_likelihood_does(outcome):
    model, y, family, support = EXACT[outcome]
    ours, exact = fit(model, y, support=support), sm.GLM(y, DESIGN, family).fit(cov_type="HC0")
    assert ours.converged and ours.log_z is None and ours.fit_p_value > 0.01
    np.testing.assert_array_less(np.abs(ours.params[:3] - exact.params), 0.1 * exact.bse)
    np.testing.assert_allclose(ours.standard_errors[:3], exact.bse, rtol=0.05)
    if outcome != "positive":  # There, statsmodels also fits a shape.
        assert ours.criterion == pytest.approx(exact.aic + 2 * (model is gaussian), abs=4)


def test_a_close_curved_relation_gets_more_noise_until_it_is_exact():
    y = np.sin(3 * X[:, 0]) + RNG(0).normal(0, 0.02, 400)
    waves = np.c_[np.sin(3 * X[:, 0]), X[:, 1]]
    ours = fit(
        lambda y, x, p: gaussian(
            y, torch.stack([(3 * x[:, 0]).sin(), x[:, 1]], 1), torch.cat([p, p.new_tensor([-3.9])])
        ),
        y,
    )
    exact = sm.OLS(y, sm.add_constant(waves)).fit()
    np.testing.assert_array_less(np.abs(ours.params - exact.params), 0.25 * exact.bse)


def test_the_errors_of_a_few_random_draws_include_their_share():
    with pytest.warns(InputWarning, match="Raise num_noise"):
        results = [
            fit(gaussian, RNG(n).normal(ETA), noise=Normal(0.0, 2.0), num_noise=1, seed=n)
            for n in range(25)
        ]
    errors = np.mean([x.standard_errors for x in results], 0)
    np.testing.assert_allclose(errors, np.std([x.params for x in results], 0), rtol=0.3)
    assert errors[1] > 1.3 / 400**0.5


def test_frames_of_words_and_gaps_are_coded_and_their_parameters_named():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.line = nn.Linear(2, 1)

        def forward(self, y, x):
            return y * self.line(x)[:, 0]

    y = EXACT["binary"][1]
    table = pd.DataFrame({"age": X[:, 0], "sex": np.where(X[:, 1], "m", "f")})
    table["works"] = np.where(y, "yes", "no")
    table.loc[400] = [np.nan, "m", "yes"]
    with pytest.warns(InputWarning, match="1 of 401 rows"):
        result = ncekit.estimate(Model(), None, table["works"], covariates=table[["age", "sex"]])
    assert result.names == ["line.weight[0,age]", "line.weight[0,sex=m]", "line.bias[0]"]
    np.testing.assert_allclose(np.roll(result.values, 1), fit(logistic, y).params, atol=1e-5)
    assert "1 is yes" in result.summary()
    assert result.wald("line.weight[0, sex=m] = 0") == result.wald("line.weight[0,1] == 0")


def test_several_classes_and_several_outcomes():
    classes = (ETA[:, None] * [0, 1, -1] + RNG(0).gumbel(size=(400, 3))).argmax(1)

    def softmax(y, x, p):
        return nn.functional.pad(x @ p, (1, 0)).gather(1, y.long()[:, None])

    ours = ncekit.estimate(softmax, np.zeros((3, 2)), classes, covariates=DESIGN)
    np.testing.assert_allclose(
        ours.params, sm.MNLogit(classes, DESIGN).fit(disp=0).params, atol=1e-5
    )
    both = X + RNG(7).normal(size=(400, 2))
    pair = ncekit.estimate(lambda y, x, p: -((y - p * x) ** 2).sum(1) / 2, 0.0, both, covariates=X)
    assert abs(pair.params - (X * both).sum() / (X * X).sum()) < 0.6 * pair.standard_errors


def test_wald_and_nested_tests_are_the_classical_ones():
    table = pd.DataFrame(X, columns=["age", "site"])
    full, exact = (
        fit(poisson, COUNTS, table),
        sm.Poisson(COUNTS, DESIGN).fit(disp=0, cov_type="HC1"),
    )
    for ours, theirs in {
        "params[2] = -0.5": "x2 = -0.5",
        "age = -2 * site, params[0] = 0.5": "x1 = -2 * x2, const = 0.5",
        "params = 0.5": "const = 0.5, x1 = 0.5, x2 = 0.5",
    }.items():
        expected = exact.wald_test(theirs, scalar=True)
        assert full.wald(ours).statistic == pytest.approx(expected.statistic, rel=0.02)
        assert full.wald(ours).p_value == pytest.approx(expected.pvalue, abs=0.01)
    assert full.wald("exp(age) = 2").p_value == pytest.approx(
        full.wald("age = 0.6931").p_value, abs=0.02
    )
    small = ncekit.estimate(poisson, [0, 0], COUNTS, covariates=X[:, :1])
    ratio = 2 * (exact.llf - sm.Poisson(COUNTS, DESIGN[:, :2]).fit(disp=0).llf)
    found = pickle.loads(pickle.dumps(small)).compare(full)
    assert (found.statistic, found.df) == (pytest.approx(ratio), 1)
    assert found.p_value == pytest.approx(stats.chi2.sf(ratio, 1), rel=1e-4)
    with pytest.raises(InputError, match="different data"):
        full.compare(fit(poisson, COUNTS[::-1].copy()))
    for text in ("height = 0", "age", "age < 0", "1 = 0", "__import__('os') = 0", "", "_9 = 1"):
        with pytest.raises(InputError, match="equation"):
            full.wald(text)


@pytest.mark.parametrize(
    ("model", "y", "aspect"),
    [
        (poisson, RNG(0).negative_binomial(np.exp(ETA), 0.5), "the outcome's spread"),
        (gaussian, ETA + RNG(0).exponential(size=400), "spread or shape"),
        (gaussian, RNG(0).normal(ETA, np.exp(X[:, 0] / 3)), "how the spread changes"),
        (logistic, RNG(0).logistic(X[:, 0] ** 2 - 1) > 0, "how the outcome changes"),
    ],
)
def test_a_wrong_model_is_rejected_for_the_right_reason(model, y, aspect, tmp_path):
    result = fit(model, y)
    assert result.fit_p_value < 0.005 and aspect in result.summary()
    assert aspect in result.plot(tmp_path / "fit.svg").get_suptitle()
    assert aspect[:12] in (tmp_path / "fit.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", ["covariates", "joint", "fixed Z", "conditional"])
def test_the_p_values_of_a_right_model_are_uniform(kind):
    def p_value(rng):
        if kind == "covariates":
            return fit(logistic, rng.logistic(ETA) > 0).fit_p_value
        options = {
            "fixed Z": {"log_z": 0, "noise": Normal(0.0, 2.0)},
            "conditional": {"conditional": True},
        }.get(kind, {})
        model, data = lambda x, p: Normal(p, 1).log_prob(x), rng.normal(size=200)
        return ncekit.estimate(model, 0.0, data, seed=int(rng.integers(999)), **options).fit_p_value

    assert stats.kstest([p_value(RNG(10 + n)) for n in range(30)], "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (lambda d, p: gaussian(d[:, 0], d[:, 1:], torch.cat([p, p.new_zeros(1)])), HEIGHTS),
        (lambda d, p: poisson(d[:, 0], d[:, 1:], p), COUNTS),
        (lambda d, p: logistic(d[:, 0], d[:, 1:], p), EXACT["binary"][1]),
    ],
)
def test_covariates_that_are_passed_as_columns_are_warned_of(model, y):
    with pytest.warns(InputWarning) as caught:
        ncekit.estimate(model, np.zeros(3), np.c_[y, X])
    assert any("covariates=x" in str(x.message) for x in caught)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (lambda y, x, p: y * (x @ p[1:]) + p[0], COUNTS > 1, r"params[0] adds the same"),
        (logistic, X[:, 0] > 0, "predict some outcomes perfectly"),
        (exponential, EXACT["positive"][1], "can't be normalised"),
        (
            lambda y, x, p: logistic(y, x, p) - p[0] * y + (p[0] - 1) * y,
            RNG(0).geometric(0.02, 400) * 1.5,
            "can't be normalised",
        ),
    ],
)
def test_a_mistake_in_the_model_gets_its_note(model, y, message, monkeypatch):
    monkeypatch.setattr("ncekit.nce.regression.EFFORTS", (1, 2))
    with pytest.warns(InputWarning):
        assert message in " ".join(fit(model, y).notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_density": lambda y, p: y * p[0]}, r"must take \(y, x, params\)"),
        ({"log_density": lambda y, x, p: y * (torch.tensor(X) @ p[1:])}, "any number of rows"),
        ({"data": COUNTS[:, None]}, r"y of shape \(37, 1\).*gave \(37, 37\)"),
        ({"log_density": lambda y, x, p: p[0] * x[:, 0].log()}, "gives NaN"),
        (
            {"log_density": lambda y, x, p: p.repeat(9)[y.long()], "support": (0, 99)},
            "beyond the data",
        ),
        ({"covariates": X[1:]}, "400 rows and the covariates have 399"),
        (
            {"covariates": pd.DataFrame({"name": [f"n{n}" for n in range(400)]})},
            "name has 400 levels",
        ),
        ({"data": 0 * COUNTS}, "same in every row"),
        ({"conditional": True}, "noise around each point"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"log_density": poisson, "initial_params": np.zeros(3), "data": COUNTS, "covariates": X}
    with pytest.raises(InputError, match=message):
        ncekit.estimate(**given | change)


@pytest.mark.parametrize(
    "outcome", ["whole years", "skewed", "exposures", "risk ratio", "years squared"]
)
def test_an_awkward_outcome_still_gives_the_exact_fit(outcome):
    rng, x, model, family = RNG(0), X, poisson, sm.families.Poisson()
    if outcome in ("whole years", "skewed"):
        y = (
            rng.integers(30, 45, 400) + 3 * X[:, 1]
            if outcome == "whole years"
            else np.exp(rng.normal(ETA, 1.5))
        )
        model, family = gaussian, sm.families.Gaussian()
    elif outcome == "exposures":
        x = X * [3, 1]
        y = rng.poisson(np.exp(1 + x @ [0.8, 0.1]))
    elif outcome == "risk ratio":
        y = EXACT["binary"][1]
    else:
        years = rng.integers(2000, 2021, 400)
        x, y = np.c_[years, years**2], rng.poisson(np.exp(1 - 0.01 * (years - 2010) ** 2))
    ours, exact = fit(model, y, x), sm.GLM(y, sm.add_constant(x), family).fit(cov_type="HC0")
    np.testing.assert_array_less(np.abs(ours.params[:3] - exact.params), 0.1 * exact.bse)
    np.testing.assert_allclose(ours.standard_errors[:3], exact.bse, rtol=0.05)


def test_pandas_categories_keep_their_order_and_a_missing_date_is_missing():
    levels = ["low", "medium", "high"]
    y = pd.Series(pd.Categorical.from_codes(np.digitize(HEIGHTS, [0, 0.2]), levels, True))
    days = pd.Series(pd.to_datetime(np.round(X[:, 0] * 5), unit="D")).mask(y.index < 7)
    with pytest.warns(InputWarning, match="7 of 400"):
        result = ncekit.estimate(lambda y, x, p: y * (p[0] + p[1] * x), [0, 0], y, covariates=days)
    plain = ncekit.estimate(logistic, [0, 0], y.cat.codes[7:], covariates=np.round(X[7:, :1] * 5))
    np.testing.assert_allclose(result.params, plain.params)
    arms = pd.DataFrame({"arm": pd.Categorical(y.cat.codes)})
    assert fit(poisson, COUNTS, arms).names[1:] == ["params[arm=1]", "params[arm=2]"]


@pytest.mark.parametrize(("unit", "digits"), [(65, 9), (65_000, 0)])
def test_a_start_far_from_the_data_finds_least_squares(unit, digits):
    def plain(y, x, p):
        return -(((y - p[0] - x @ p[1:3]) / p[3]) ** 2) / 2

    y = (unit * (1 + 0.05 * HEIGHTS[:50])).round(digits)
    found, exact = (
        ncekit.estimate(plain, [0, 0, 0, 1], y, covariates=X[:50]),
        sm.OLS(y, DESIGN[:50]).fit(),
    )
    assert (abs(found.params[:3] - exact.params) < 0.05 * exact.bse).all()


@pytest.mark.parametrize(("side", "covariates"), [(1, None), (-1, X[:, 0])])
def test_data_that_piles_up_at_a_bound_keeps_its_shape(side, covariates):
    y = RNG(0).gamma(0.1, 1, 400)
    found = ncekit.estimate(
        lambda y, *rest: (rest[-1][0] - 1) * (side * y).log() - rest[-1][1] * side * y,
        [1, 1],
        side * y,
        support=(0, None)[::side],
        covariates=covariates,
    )
    assert abs(found.params[0] - stats.gamma.fit(y, floc=0)[0]) < 1.5 * found.standard_errors[0]


def test_a_category_is_tested_whole_and_tests_that_make_no_sense_are_named():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": list("pqr" * 133 + "p")})
    large = ncekit.estimate(poisson, np.zeros(4), COUNTS, covariates=table[["a", "town"]])
    assert large.wald("town = 0") == large.wald("params[2] = 0, params[3] = 0")
    with pytest.raises(InputError, match="contradict"):
        large.wald("a = 0, a = 1")
    other = ncekit.estimate(poisson, np.zeros(2), COUNTS, covariates=table[["b"]])
    with pytest.raises(InputError, match="Only the smaller model has b"):
        large.compare(other)


def test_rows_with_different_indexes_are_not_paired():
    table = pd.DataFrame({"y": COUNTS, "a": X[:, 0]})
    with pytest.raises(InputError, match="different indexes"):
        ncekit.estimate(poisson, np.zeros(2), table["y"], covariates=table[["a"]].sort_values("a"))
