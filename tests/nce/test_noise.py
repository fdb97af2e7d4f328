import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

import ncekit
from ncekit import InputError
from ncekit.nce.density.energy import fit_warp
from ncekit.nce.noise import distributions
from ncekit.nce.noise.mixture import Mixture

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
def test_samples_follow_a_density_that_integrates_to_one(kind, support, monkeypatch):
    monkeypatch.setattr(distributions, "FLOW_STEPS", 30)
    noise = ncekit.fit_noise(RNG(0).beta(2, 5, 600), kind, support=support)
    grid = torch.linspace(-20, 20, 100_001, dtype=torch.float64)
    below = noise.log_prob(grid).exp().cumsum(0) * (grid[1] - grid[0])
    assert below[-1] == pytest.approx(1, abs=2e-3)
    torch.manual_seed(0)
    samples = noise.sample((5000,)).sort().values
    assert np.abs(np.interp(samples, grid, below) - np.linspace(0, 1, 5000)).max() < 0.03
    assert noise.log_prob(samples).isfinite().all()


def test_a_mixture_scores_as_scikit_learns_does():
    rows = RNG(0).normal(size=(300, 3)) @ RNG(1).normal(size=(3, 3))
    peer = GaussianMixture(4, random_state=0).fit(rows)
    ours = Mixture.of(*map(torch.tensor, (peer.weights_, peer.means_, peer.covariances_)))
    np.testing.assert_allclose(ours(torch.tensor(rows)).detach(), peer.score_samples(rows))
    torch.manual_seed(0)
    np.testing.assert_allclose(ours.sample((50_000,)).T.cov(), np.cov(rows.T), atol=0.08)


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


def test_the_warp_unskews_and_has_its_slope_and_inverse():
    rows = torch.tensor(np.exp(RNG(0).normal(size=(2000, 2))) * [1e-6, 1e6])
    warp = fit_warp(rows, True, RNG(0))
    warped = warp(rows.requires_grad_())
    assert (warped**3).mean(0).abs().max() < 0.3
    slopes = torch.autograd.grad(warped.sum(), rows)[0]
    torch.testing.assert_close(warp.log_det(rows), slopes.log().sum(1))
    torch.testing.assert_close(warp.inverse(warped), rows, rtol=1e-9, atol=0)
