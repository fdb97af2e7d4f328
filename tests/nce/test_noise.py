import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

import ncekit
from ncekit import InputError

RNG = np.random.default_rng


@pytest.mark.parametrize(
    ("kind", "support"),
    [
        ("gaussian", (0, None)),
        ("gaussian", (None, 1)),
        ("mixture", None),
        ("mixture", (0, 1)),
        ("flow", (0, 1)),
    ],
)
def test_samples_follow_a_density_that_integrates_to_one(kind, support, shrink):
    shrink("training of flows")
    noise = ncekit.fit_noise(RNG(0).beta(2, 5, 600), kind, support=support)
    grid = torch.linspace(-20, 20, 100_001, dtype=torch.float64)
    below = noise.log_prob(grid).exp().cumsum(0) * (grid[1] - grid[0])
    assert below[-1] == pytest.approx(1, abs=2e-3)
    torch.manual_seed(0)
    samples = noise.sample((5000,)).sort().values
    assert np.abs(np.interp(samples, grid, below) - np.linspace(0, 1, 5000)).max() < 0.03
    assert noise.log_prob(samples).isfinite().all()


def test_a_mixture_scores_new_points_as_well_as_scikit_learns():
    rng = RNG(0)
    rows = (
        rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 3))
        + 9 * np.eye(3)[rng.integers(3, size=4000)]
    )
    training, test = np.split(rows, 2)
    ours, peer = ncekit.fit_noise(training, "mixture"), GaussianMixture(3, n_init=3, random_state=0)
    assert ours.log_prob(torch.tensor(test)).mean() == pytest.approx(
        peer.fit(training).score(test), abs=0.05
    )
    torch.manual_seed(0)
    np.testing.assert_allclose(ours.sample((50_000,)).T.cov(), np.cov(training.T), atol=0.5)


def test_discrete_columns_keep_their_values_and_frequencies():
    rng = RNG(0)
    data = np.stack([rng.choice([-1, 1], 2000, p=[0.2, 0.8]), rng.normal(size=2000)], 1)
    torch.manual_seed(0)
    samples = (noise := ncekit.fit_noise(data)).sample((4000,))
    assert set(samples[:, 0].tolist()) == {-1, 1}
    assert samples[:, 0].mean() == pytest.approx(0.6, abs=0.06)
    assert noise.log_prob(torch.tensor([0.5, 0.0])) == -np.inf


def test_points_keep_their_shape_and_type():
    noise = ncekit.fit_noise(torch.randn(200, 2, 3), "gaussian")
    samples = noise.sample((4, 5))
    assert (samples.shape, samples.dtype) == ((4, 5, 2, 3), torch.float32)
    assert noise.log_prob(samples).shape == (4, 5)
    with pytest.raises(InputError, match="2, 3"):
        noise.log_prob(torch.zeros(4, 6))


@pytest.mark.parametrize(
    ("support", "message"), [((0, 1), "outside"), ((1, 0), "low bound first"), (3, "low, high")]
)
def test_a_wrong_support_is_named(support, message):
    with pytest.raises(InputError, match=message):
        ncekit.fit_noise(RNG(0).normal(size=50), support=support)
