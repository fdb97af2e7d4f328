"""Each family beside its exact likelihood, at a size where that can be computed."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist, pdist

from ncekit import InputError, families

pytestmark = pytest.mark.filterwarnings("error::ncekit.InputWarning")
RNG = np.random.default_rng


def most_likely(seen, everywhere):
    """Fit an exponential family by its statistics at the data, and at all points that there are."""

    def loss(theta):
        logs = everywhere @ theta
        return special.logsumexp(logs) - seen @ theta, special.softmax(logs) @ everywhere - seen

    return optimize.minimize(loss, 0 * seen, jac=True, tol=1e-9).x


def assert_like(result, exact, share):
    errors = np.sqrt(result.covariance.diagonal())[: len(exact)]
    np.testing.assert_array_less(np.abs(result.values[: len(exact)] - exact), share * errors)


@pytest.mark.parametrize("nu", [0.3, 2.0])
def test_com_poisson(nu):
    x, counts = RNG(0).normal(size=300), np.arange(300)

    def logs(p):
        return special.log_softmax(
            np.outer(p[0] + p[1] * x, counts) - p[2] * special.gammaln(counts + 1), 1
        )

    y = (logs([nu, 0.2, nu]) + RNG(1).gumbel(size=(300, 300))).argmax(1)
    exact = optimize.minimize(lambda p: -logs(p)[range(300), y].sum(), [nu, 0.2, nu]).x
    assert_like(result := families.com_poisson(y, x), exact, 0.01)
    assert result.wald("nu = 1").p_value < 1e-4 and families.com_poisson(y).names == [
        "intercept",
        "nu",
    ]


def test_ising():
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    statistics = np.c_[states, states[:, [0, 0, 1]] * states[:, [1, 2, 2]]]
    rows = RNG(0).choice(8, 600, p=special.softmax(statistics @ [-1, 0, 0.5, 1, 0, -1]))
    result = families.ising(pd.DataFrame(np.array(["no", "yes"])[states[rows]], columns=[*"abc"]))
    assert_like(result, most_likely(statistics[rows].mean(0), statistics), 0.5)
    assert result.names[3:6] == ["coupling[a,b]", "coupling[a,c]", "coupling[b,c]"]
    assert result.log_z == pytest.approx(
        special.logsumexp(statistics @ result.values[:6]), abs=0.03
    )


def test_truncated_gaussian():
    def statistics(x):
        return np.c_[x, -(x[:, 0] ** 2) / 2, -x[:, 0] * x[:, 1], -(x[:, 1] ** 2) / 2]

    rows = RNG(0).multivariate_normal([0.5, 0], [[1, 0.6], [0.6, 1]], 1200)
    rows, grid = rows[(rows > 0).all(1)], np.mgrid[0.025:8:0.05, 0.025:8:0.05].reshape(2, -1).T
    exact = most_likely(statistics(rows).mean(0), statistics(grid))
    assert_like(families.truncated_gaussian(rows), exact, 0.7)


def strauss_pattern(rng, side):
    """An exact draw, by rejection from Poisson patterns."""
    while True:
        points = side * rng.random((rng.poisson(100 * side**2), 2))
        if rng.random() < 0.5 ** (pdist(points) < 0.05).sum():
            return points


def test_strauss_is_the_pseudolikelihood_and_near_the_likelihood():
    rng = RNG(0)
    points = strauss_pattern(rng, 0.8)
    result = families.strauss(points, 0.05, window=(0, 0.8))
    grid = np.mgrid[0.052:0.75:0.004, 0.052:0.75:0.004].reshape(2, -1).T
    inside = points[((points > 0.05) & (points < 0.75)).all(1)]
    own, around = ((cdist(x, points) < 0.05).sum(1) for x in (inside, grid))

    def pseudo(p):
        return 0.49 * np.exp(p[0] + p[1] * around).mean() - (p[0] + p[1] * (own - 1)).sum()

    assert_like(result, optimize.minimize(pseudo, [4, 0]).x, 0.2)
    # Z is a mean over Poisson patterns, here of the intensity that was seen.
    drawn = [0.8 * rng.random((n, 2)) for n in rng.poisson(len(points), 8000)]
    counted = np.array([(len(x), (pdist(x) < 0.05).sum()) for x in [points, *drawn]], float)
    assert_like(result, most_likely(counted[0], counted[1:]) + np.log([len(points) / 0.64, 1]), 1)


def test_the_two_types_of_amacrine_cells_avoid_only_their_own(data):
    cells = pd.read_csv(data / "tables/amacrine.txt", sep=r"\s+")
    marks = np.where(cells["on"], "on", "off")
    result = families.strauss(cells[["x", "y"]], 0.06, marks=marks, window=(0, [1.6012, 1]))
    assert result.wald("log_interaction[off,on] = 0").p_value > 0.05
    assert result.wald("log_interaction[on,on] = 0").p_value < 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: families.com_poisson(np.arange(9) / 2), "whole numbers"),
        (lambda: families.ising(RNG(0).integers(3, size=(50, 2))), "must have 2 values, not 3"),
        (lambda: families.truncated_gaussian(RNG(0).normal(size=(50, 2))), "outside the support"),
        (lambda: families.strauss(RNG(0).random((50, 2)), 0.6), "radius inside"),
        (lambda: families.strauss(RNG(0).random((50, 2)), 0.1, marks=[1, 2]), "one type for each"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_poisson_counts_with_no_covariates_fit():
    assert min(families.com_poisson(RNG(n).poisson(3, 300)).fit_p_value for n in range(4)) > 0.005
