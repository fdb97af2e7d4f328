import math

import pytest
import torch

from ncekit import InputError
from ncekit.losses import donsker_varadhan_bound, info_nce_bound, nwj_bound, smile_estimate

ALL = [info_nce_bound, nwj_bound, donsker_varadhan_bound, smile_estimate]


@pytest.mark.parametrize("bound", ALL)
def test_the_best_critic_gives_the_information_of_gaussian_pairs(bound):
    x, other = torch.randn(2, 2000, generator=torch.Generator().manual_seed(0))
    y = 0.8 * x + 0.6 * other
    scores = y**2 / 2 - ((y - 0.8 * x[:, None]) / 0.6) ** 2 / 2 - math.log(0.6)
    terms = bound(scores + (bound is nwj_bound), reduction="none")
    assert terms.mean() == pytest.approx(-math.log(0.6), abs=0.06)


def test_each_is_its_formula():
    scores = 4 * torch.randn(9, 9, generator=torch.Generator().manual_seed(0)).double()
    joint, apart = scores.diagonal().mean(), scores[~torch.eye(9, dtype=torch.bool)]
    loss = torch.nn.functional.cross_entropy(scores, torch.arange(9))
    twins = [
        math.log(9) - loss,
        joint - (apart - 1).exp().mean(),
        joint - apart.exp().mean().log(),
        joint - apart.clamp(-5, 5).exp().mean().log(),
    ]
    torch.testing.assert_close([bound(scores) for bound in ALL], twins)


@pytest.mark.parametrize("bound", ALL)
@pytest.mark.parametrize("shape", [(3,), (3, 4), (1, 1)])
def test_scores_must_be_square(bound, shape):
    with pytest.raises(InputError, match="N, N"):
        bound(torch.zeros(shape))


def test_a_clip_that_would_hide_every_score_is_refused():
    with pytest.raises(InputError, match="clip"):
        smile_estimate(torch.eye(3), clip=-5)
