import math

import pytest
import torch
from torch.nn import functional as F

from ncekit import InputError
from ncekit.losses import nce


@pytest.mark.parametrize(("n", "k"), [(1, 1), (7, 1), (1, 5), (6, 6), (30, 4)])
def test_it_is_the_cross_entropy_of_data_against_noise(n, k):
    ratios = 5 * torch.randn(n, 1 + k, generator=torch.Generator().manual_seed(n)).double()
    truth = F.one_hot(torch.zeros(n, dtype=torch.long), 1 + k).double()
    twin = F.binary_cross_entropy_with_logits(ratios - math.log(k), truth, reduction="none").sum(1)
    data, noise = ratios[:, 0], ratios[:, 1:]
    torch.testing.assert_close(nce(data, noise, "none"), twin)
    torch.testing.assert_close(nce(data, noise, "sum"), twin.sum())
    torch.testing.assert_close(nce(data[:, None], noise[..., None]), twin.mean())


def test_extreme_ratios_stay_finite_and_sum_in_float32():
    data = torch.tensor([-1e4, 1e4], dtype=torch.bfloat16, requires_grad=True)
    loss = nce(data, torch.tensor([[1e4, -math.inf]] * 2, dtype=torch.bfloat16))
    loss.backward()
    assert (loss.dtype, bool(loss.isfinite())) == (torch.float32, True)
    assert data.grad.tolist() == [-0.5, 0]


@pytest.mark.parametrize(
    ("data", "noise"), [((4, 4), (4, 2)), ((4,), (8,)), ((4,), (3, 2)), ((4,), (4, 2, 2)), (0, 0)]
)
def test_nothing_is_broadcast(data, noise):
    with pytest.raises(InputError, match=r"\(n,\) and \(n, k\)"):
        nce(torch.zeros(data), torch.zeros(noise))
