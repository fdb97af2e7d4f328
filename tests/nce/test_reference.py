import pytest
import torch

from ncekit.nce import reference


@pytest.mark.parametrize("learn_log_z", [False, True])
def test_the_network_learns_the_density_and_normalises_itself(learn_log_z):
    torch.manual_seed(0)
    loss, log_integral, divergence = reference.measure(reference.train(learn_log_z))
    assert loss / 6 == pytest.approx(0.311, abs=0.004)
    assert abs(log_integral) < 0.15
    assert 0 < divergence < 0.03


def test_the_true_density_has_the_known_optimum():
    torch.manual_seed(0)
    loss, log_integral, divergence = reference.measure(reference.DATA.log_prob)
    assert (loss / 6, log_integral, divergence) == pytest.approx((0.3090, 0, 0), abs=1e-3)
