import itertools
import math
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ncekit import InputError, InputWarning
from ncekit.losses import Stats
from ncekit.nn import CPCLoss

SOURCES = ["window", "recording", "batch", "mixed"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def naive(loss, contexts, latents, lengths):
    """The paper's loss, one prediction at a time."""
    weights = loss.predictors.weight.view(loss.horizon, loss.latent_width, -1)
    own, steady = [], []

    def pick(scores, true):
        if loss.objective == "info_nce":
            return -scores.log_softmax(0)[true]
        logits = scores - math.log(max(len(scores) - 1, 1))
        labels = (torch.arange(len(scores)) == true).double()
        return nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")

    for row, length in enumerate(lengths):
        for t in range(length):
            for k in range(1, min(loss.horizon, length - 1 - t) + 1):
                scores = latents[row, :length] @ weights[k - 1] @ contexts[row, t]
                own.append(pick(scores, t + k))
                if k == loss.horizon and loss.negatives_from == "mixed":
                    others = latents[torch.tensor(lengths) > t + k, t + k]
                    query = loss.steady_predictor.weight @ contexts[row, t, -2:]
                    steady.append(pick(others @ query, sum(n > t + k for n in lengths[:row])))
    return sum(own) / len(own) + 0.15 * sum(steady) / max(len(steady), 1)


@pytest.mark.parametrize("source", ["window", "mixed"])
@pytest.mark.parametrize("lengths", [[9, 9, 9], [9, 5, 1, 7]])
@pytest.mark.parametrize("objective", ["info_nce", "nce"])
def test_equals_the_naive_twin(source, lengths, objective, route, device):
    loss = CPCLoss(8, 5, horizon=3, negatives_from=source, objective=objective).double()
    contexts, latents = (
        3 * torch.randn(len(lengths), 9, n).double().requires_grad_() for n in (8, 5)
    )
    mask = torch.arange(9) < torch.tensor(lengths)[:, None]
    values = loss(contexts, latents, mask=mask), naive(loss, contexts, latents, lengths)
    inputs = [contexts, latents, *loss.parameters()]
    assert_close(*values, rtol=1e-6, atol=1e-7)
    assert_close(*(torch.autograd.grad(value, inputs) for value in values), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("source", "num_noise", "size"),
    [("window", None, 20), ("window", 3, 4), ("batch", None, 129), ("recording", 7, 8)],
)
def test_equal_latents_give_log_n(source, num_noise, size):
    loss = CPCLoss(6, 4, 3, negatives_from=source, num_noise=num_noise)
    assert loss(torch.randn(4, 20, 6), torch.ones(4, 20, 4)).item() == pytest.approx(math.log(size))


@pytest.mark.parametrize(
    ("source", "share"), [("window", 1), ("recording", 1 / 2), ("batch", 1 / 4)]
)
def test_negatives_come_from_their_source(source, share):
    """Each row has its own constant latent, so only negatives from the same row confuse."""
    codes = 10 * torch.eye(4)[:, None].expand(4, 6, 4)
    loss = CPCLoss(4, 4, 2, negatives_from=source, num_noise=4000, predictor=nn.Identity())
    with nullcontext() if source == "recording" else pytest.warns(InputWarning, match="no effect"):
        value = loss(codes, codes, recordings=torch.tensor([0, 1, 0, 1]))
    assert value.item() == pytest.approx(math.log(4000 * share), abs=0.05)


@pytest.mark.parametrize("source", SOURCES)
def test_padding_has_no_effect_even_if_it_is_nan(source, route, device):
    loss, mask = CPCLoss(4, 4, 3, negatives_from=source), torch.rand(5, 12) < 0.7
    mask[0], x, values = False, torch.randn(5, 12, 4), []
    for filler in (0.0, math.nan):
        torch.manual_seed(1)
        padded = x.masked_fill(~mask[..., None], filler)
        values.append(loss(padded, padded, mask=mask))
    assert values[0] == values[1]


@pytest.mark.parametrize("source", SOURCES)
def test_nothing_to_predict_gives_zero(source, route):
    x, mask = torch.randn(2, 5, 4), torch.zeros(2, 5, dtype=torch.bool)
    assert CPCLoss(4, 4, negatives_from=source)(x, x, mask=mask) == 0


def test_each_frame_ahead_trains_its_own_copy_of_a_predictor():
    loss = CPCLoss(6, 4, 3, predictor=nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4)))
    loss(torch.randn(2, 9, 6), torch.randn(2, 9, 4)).backward()
    assert len({copy[0].weight.grad.sum().item() for copy in loss.predictors}) == 3


@pytest.mark.parametrize(
    "shapes",
    [((2, 9, 5), (2, 9, 4)), ((2, 8, 6), (2, 9, 4)), ((9, 6), (9, 4)), ((2, 1, 6), (2, 1, 4))],
)
def test_wrong_shapes_are_named(shapes):
    with pytest.raises(InputError, match=r"got \("):
        CPCLoss(6, 4)(*map(torch.randn, shapes))


@pytest.mark.parametrize("source", ["window", "mixed"])
def test_with_resets_and_actions_it_equals_the_naive_twin(source, route, device):
    loss = CPCLoss(8, 5, horizon=3, negatives_from=source, action_width=2).double()
    contexts, latents, actions = (3 * torch.randn(3, 9, n).double() for n in (8, 5, 2))
    starts, stats, own, steady, hits = torch.rand(3, 9) < 0.25, Stats(), [], [], []
    weights, model = loss.predictors.weight.view(3, 5, 8), loss.consequences
    for row, t in itertools.product(range(3), range(9)):
        state = model.start(contexts[row, t])[None]
        for k in range(1, min(4, 9 - t)):
            if starts[row, t + k]:
                break
            state = model.recurrence(actions[row, t + k - 1][None], state)[1]
            scores = latents[row] @ (weights[k - 1] @ contexts[row, t] + model.end(state[0]))
            own.append(-scores.log_softmax(0)[t + k])
            hits.append(float(scores.argmax() == t + k))
            if k == 3 and source == "mixed":
                scores = latents[:, t + k] @ loss.steady_predictor(contexts[row, t, -2:])
                steady.append(-scores.log_softmax(0)[row])
    value = loss(contexts, latents, episode_starts=starts, actions=actions, stats=stats)
    assert_close(value, sum(own) / len(own) + 0.15 * sum(steady) / max(len(steady), 1))
    assert (stats.accuracy, stats.candidates) == pytest.approx((sum(hits) / len(hits), 9))
    assert stats.bound == pytest.approx(math.log(9) - (sum(own) / len(own)).item())


@pytest.mark.parametrize("source", SOURCES)
def test_nothing_is_predicted_across_a_reset(source):
    """So an episode's last context and action have no gradient, and all others have one."""
    contexts, latents, actions = (torch.randn(4, 12, 6, requires_grad=True) for _ in range(3))
    starts = torch.rand(4, 12) < 0.3
    loss = CPCLoss(6, 6, 5, negatives_from=source, action_width=6)
    loss(contexts, latents, episode_starts=starts, actions=actions).backward()
    last = nn.functional.pad(starts[:, 1:], (0, 1), value=True)
    assert torch.equal((contexts.grad == 0).all(-1), last)
    assert not actions.grad[last].any() and actions.grad[~last].any()


def test_actions_and_their_width_go_together():
    x = torch.randn(2, 5, 4)
    for width, actions in ((None, x), (4, None), (3, x)):
        with pytest.raises(InputError, match="actions"):
            CPCLoss(4, 4, action_width=width)(x, x, actions=actions)
